"""Turns a recipe into a model, following the operator's schema at the opset."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from oxinb.analyses.survey.recipes import RECIPES, Recipe
from oxinb.graph.operators import schema_at
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds

TYPES = (
    "float32",
    "float16",
    "float64",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
)
_SCHEMA_NAMES = {"float32": "float", "float64": "double"}
_STAND_INS = ("float32", "uint8", "int64")  # for an input that cannot have the surveyed type


class SurveyCase(NamedTuple):
    op: str
    type: str
    opset: int
    size: int

    def __str__(self) -> str:
        return f"{self.op}, {self.type}, opset {self.opset}, {self.size:,} elements"


class Undefined(Exception):
    """ONNX does not define the case; the message says why."""


def build(case: SurveyCase) -> tuple[onnx.ModelProto, Feeds]:
    """The model and what to feed it. The same case always gives the same values."""
    recipe = RECIPES[case.op]
    schema = _schema(case, recipe)
    random = np.random.default_rng(0)
    values: dict[int, Array] = {}
    for index, operand in enumerate(recipe.operands):
        dtype = np.dtype(operand.type or _type_for(schema, index, case.type))
        values[index] = operand.values(case.size, dtype, random)
    feeds = {f"x{index}": values[index] for index, operand in enumerate(recipe.operands) if not operand.constant}
    attributes: dict[str, Any] = {}
    positions = {formal.name.lower(): index for index, formal in enumerate(schema.inputs)}
    for name, value in recipe.options.items():
        if name in schema.attributes:
            single = schema.attributes[name].type == defs.OpSchema.AttrType.INT and isinstance(value, list)
            attributes[name] = value[0] if single else value
        elif name in positions:
            wanted = "int64" if np.asarray(value).dtype.kind == "i" else case.type
            values[positions[name]] = np.array(value, _type_for(schema, positions[name], wanted))
        else:
            raise Undefined(f"{case.op} has no '{name}' at opset {case.opset}.")
    for index in range(schema.min_input):
        values.setdefault(index, np.zeros(0, np.float32))  # Resize-11 requires its unused `roi`
    inputs = [f"x{index}" if index in values else "" for index in range(max(values) + 1)]
    outputs = [f"y{index}" for index in range(recipe.outputs)]
    graph = helper.make_graph(
        [helper.make_node(case.op, inputs, outputs, case.op, **attributes)],
        case.op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for n, v in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, f"x{index}") for index, value in values.items() if f"x{index}" not in feeds],
    )
    opsets = [helper.make_opsetid("", case.opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=max(helper.find_min_ir_version_for(opsets), 7))
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        if not output.type.tensor_type.elem_type:  # some schemas infer nothing
            output.type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    return model, feeds


def _schema(case: SurveyCase, recipe: Recipe) -> defs.OpSchema:
    if (schema := schema_at(case.op, case.opset)) is None:
        raise Undefined(f"ONNX has no {case.op} at opset {case.opset}.")
    if schema.deprecated:
        raise Undefined(f"ONNX has withdrawn {case.op} at opset {case.opset}.")
    subjects = [index for index, operand in enumerate(recipe.operands) if not operand.type][: recipe.subjects]
    if not any(_takes(schema, index, case.type) for index in subjects):
        raise Undefined(f"ONNX does not define {case.op} for {case.type} at opset {case.opset}.")
    return schema


def _takes(schema: defs.OpSchema, index: int, type: str) -> bool:
    formal = schema.inputs[min(index, len(schema.inputs) - 1)]
    return f"tensor({_SCHEMA_NAMES.get(type, type)})" in formal.types


def _type_for(schema: defs.OpSchema, index: int, wanted: str) -> str:
    return next(each for each in (wanted, *_STAND_INS) if _takes(schema, index, each))
