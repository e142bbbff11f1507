"""Asks ONNX for an operator's definition, and for the types that a node gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from onnx.defs import OpSchema

from oxinb.builder.value import Value
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.operators import NEWEST_OPSET, schema_at
from oxinb.graph.values import SMALL_ELEMENTS, ValueType
from oxinb.wording import listing

OPSETS = range(11, NEWEST_OPSET + 1)
_NOISE = re.compile(r"\[\w+Error\]|Inference error\(s\):|\(op_type:[^)]*\):|==> Context.*", re.DOTALL)


@cache
def schema_of(op: str, opset: int) -> OpSchema:
    def exists(version: int) -> bool:
        return (schema := schema_at(op, version)) is not None and not schema.deprecated

    if exists(opset):
        return onnx.defs.get_schema(op, opset)
    if other := next(filter(exists, OPSETS), None):
        raise OxinbError(f"Opset {opset} has no {op}. Use Graph(opset={other}).")
    raise OxinbError(f"ONNX has no operator '{op}' in opsets {OPSETS[0]} to {OPSETS[-1]}. Names are as in 'LeakyRelu'.")


@contextmanager
def explained(op: str, operands: Iterable[Value | None]) -> Iterator[None]:
    """Puts the operator, and its operands' types and shapes, before whatever is wrong."""
    try:
        yield
    except (OxinbError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        values = [each for each in operands if each is not None]
        subject = f"{op} of {listing(values)}" if values else op
        raise OxinbError(f"{subject}: {' '.join(_NOISE.sub('', str(error)).split()).rstrip('.')}.") from None


@cache
def empty_model(opset: int) -> ModelProto:
    """With the oldest IR version that the opset allows. Read-only."""
    imports = [helper.make_opsetid("", opset)]
    return ModelProto(ir_version=helper.find_min_ir_version_for(imports), opset_import=imports)


def in_model(graph: GraphProto, opset: int) -> ModelProto:
    empty = empty_model(opset)
    return ModelProto(ir_version=empty.ir_version, opset_import=empty.opset_import, graph=graph)


def is_small_constant(value: Value) -> bool:
    return value._stored is not None and (value._type.elements or 0) <= SMALL_ELEMENTS


def check_node(node: NodeProto, opset: int) -> None:
    if not any(walk.bodies(node)):  # the checker would miss the outer values that they read
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = empty_model(opset).ir_version, {"": opset}
        onnx.checker.check_node(node, context)


def node_types(node: NodeProto, operands: Sequence[Value | None], opset: int) -> list[ValueType]:
    check_node(node, opset)
    graph = GraphProto(node=[node], output=[ValueInfoProto(name=name) for name in node.output])
    return graph_types(graph, [each for each in operands if each is not None], opset)


def graph_types(graph: GraphProto, outer: Iterable[Value], opset: int) -> list[ValueType]:
    """The types of the outputs of `graph`, which may read the `outer` values."""
    model = in_model(graph, opset)
    for value in dict.fromkeys(outer):
        model.graph.input.append(value._info())
        if value._stored is not None and is_small_constant(value):
            model.graph.initializer.append(value._stored)
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    given = {each.name: each for each in inferred.input}
    types = [ValueType.of(given.get(each.name, each).type) for each in inferred.output]
    if any(each.kind != "tensor" or not each.element for each in types):
        raise OxinbError("It gives something other than tensors of a known type, which is all that a Graph holds.")
    return [_without_made_up_names(each) for each in types]


def _without_made_up_names(found: ValueType) -> ValueType:
    """ONNX numbers unknown sizes afresh in each call, so equal names would not mean equal sizes."""
    if found.dims is None:
        return found
    return replace(found, dims=tuple(None if str(dim).startswith("unk__") else dim for dim in found.dims))
