"""Adds any node to a graph, checked and with its types inferred."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper
from onnx.defs import OpSchema

from oxinb.builder import arguments
from oxinb.builder.checks import check, require
from oxinb.builder.inference import OPSETS, explained, node_types, schema_of
from oxinb.builder.names import Names, checked_name
from oxinb.builder.value import Operand, Scope, Value
from oxinb.errors import OxinbError
from oxinb.graph.values import ValueType, type_name
from oxinb.wording import listing, quoted, size

MOST_BYTES = checker.MAXIMUM_PROTOBUF


class Core:
    """A call that fails may leave nodes behind. They do no harm: a model gets only what its outputs need."""

    def __init__(self, opset: int) -> None:
        self._opset = arguments.integer(opset, "opset")
        require(self._opset in OPSETS, f"A Graph's opset is from {OPSETS[0]} to {OPSETS[-1]}, not {opset}.")
        self._main = self._scope = Scope()
        self._names = Names()
        self._inputs: list[Value] = []
        self._constants: list[TensorProto] = []
        self._node_count = 0

    @property
    def opset(self) -> int:
        """The opset that the model is built for."""
        return self._opset

    def constant(self, value: "Operand | TensorProto", *, name: str | None = None) -> Value:
        """A weight, copied from an array or a TensorProto. Python's floats are float32, its integers int64."""
        tensor = TensorProto()
        if isinstance(value, TensorProto):
            require(value.data_location != TensorProto.EXTERNAL, "This tensor's data is in a file. Load it first.")
            with explained("The TensorProto", []):
                checker.check_tensor(value)
            tensor.CopyFrom(value)
        else:
            array = arguments.to_array(value)
            arguments.element_type(array.dtype)
            require(array.nbytes < MOST_BYTES, f"A graph holds up to 2 GB; this array has {size(array.nbytes)}.")
            tensor = numpy_helper.from_array(array)
        tensor.name = self._names.new_key("constant")
        self._constants.append(tensor)
        made = Value(self, self._main, tensor.name, ValueType.of_stored(tensor), tensor)
        return made if name is None else made.named(name)

    def node(
        self, op: str, *inputs: "Operand | None", name: str | None = None, n_outputs: int = 1, **attributes: Any
    ) -> list[Value]:
        """Any operator of ai.onnx, with ONNX's names for it and its attributes. Returns a list of its outputs.

        None leaves an input out. An attribute that is an input at this opset, such as `axes`, is passed as one.
        """
        schema = schema_of(checked_name(op), self._opset)
        operands = self._operands(schema, inputs)
        with explained(op, list(operands)):
            node, options = NodeProto(op_type=op), {}
            input_names = [each.name for each in schema.inputs]
            late: dict[int, Any] = {}
            for key, given in sorted(attributes.items()):
                if given is None:
                    continue
                if formal := schema.attributes.get(key):
                    made = arguments.attribute(key, given, formal)
                    options[key] = helper.get_attribute_value(made)
                    if made != formal.default_value:
                        node.attribute.append(made)
                elif key in input_names[len(operands) :]:
                    if not isinstance(given, Value) and key in ("axes", "split"):
                        options[key] = given = arguments.integers(given, key)
                    late[input_names.index(key)] = given
                else:
                    known = quoted(schema.attributes, most=20)
                    raise OxinbError(f"At opset {self._opset} it has no attribute '{key}'. It has {known}.")
            if late:
                rest = [late.get(index) for index in range(len(operands), max(late) + 1)]
                operands = self._operands(schema, [*operands, *rest])
            _check_signature(schema, operands, options)
            check(op, operands, options)
            node.input.extend("" if each is None else each._key for each in operands)
            node.output.extend(f"output {index}" for index in range(arguments.integer(n_outputs, "n_outputs")))
            return self._append(node, node_types(node, operands, self._opset), name)

    def _one(self, op: str, *inputs: "Operand | None", name: str | None = None, **attributes: Any) -> Value:
        return self.node(op, *inputs, name=name, **attributes)[0]

    def _append(self, node: NodeProto, types: Sequence[ValueType], name: str | None) -> list[Value]:
        node.name = f"{node.op_type}_{self._node_count}" if name is None else checked_name(name)
        outputs = [self._new_value(f"{node.name}_out", each) for each in types]
        node.output[:] = [each._key for each in outputs]
        self._scope.nodes.append(node)
        self._node_count += 1
        return outputs

    def _new_value(self, hint: str, value_type: ValueType) -> Value:
        return Value(self, self._scope, self._names.new_key(hint), value_type)

    def _own(self, value: Value) -> Value:
        if value._graph is not self:
            raise OxinbError(f"This value ({value}) belongs to another graph. Make it again in this one.")
        if not value._scope.is_open:
            raise OxinbError(f"This value ({value}) exists only in the body that made it. Return it from that body.")
        return value

    def _value(self, given: Operand, element: int | None = None) -> Value:
        """`element` is the type for numbers and arrays. A value keeps its own."""
        if isinstance(given, Value):
            return self._own(given)
        return self.constant(arguments.converted(given, element) if element else given)

    def _operands(self, schema: OpSchema, inputs: Sequence["Operand | None"]) -> list[Value | None]:
        """Numbers and arrays become constants, of the type that the other inputs call for."""
        values = [self._own(each) if isinstance(each, Value) else None for each in inputs]
        literals = [index for index, each in enumerate(inputs) if each is not None and values[index] is None]
        if literals:
            with explained(schema.name, values):
                formals = _formals(schema, len(inputs))
                for index in sorted(literals, key=lambda each: not isinstance(inputs[each], np.ndarray)):
                    pairs = zip(formals, values, strict=True)
                    known = [(formal.type_str, each._type.element) for formal, each in pairs if each is not None]
                    same_as, beside = dict(known).get(formals[index].type_str), known[0][1] if known else None
                    if (schema.name, index) == ("Pow", 1):  # an integer's root would be cut off in silence
                        same_as = beside
                    allowed = arguments.allowed_types(formals[index])
                    values[index] = self.constant(arguments.operand_array(inputs[index], allowed, same_as, beside))
        while values and values[-1] is None:
            values.pop()
        return values


def _formals(schema: OpSchema, count: int) -> list[OpSchema.FormalParameter]:
    require(count <= schema.max_input, f"It takes at most {schema.max_input} inputs, not {count}.")
    formals = schema.inputs
    return [formals[min(index, len(formals) - 1)] for index in range(count)]


def _check_signature(schema: OpSchema, operands: Sequence[Value | None], options: dict[str, Any]) -> None:
    missing = [name for name, each in schema.attributes.items() if each.required and name not in options]
    padded = [*operands, *[None] * (schema.min_input - len(operands))]
    bound: dict[str, int] = {}
    for formal, value in zip(_formals(schema, len(padded)), padded, strict=True):
        if value is None:
            missing += [formal.name] * (formal.option != OpSchema.FormalParameterOption.Optional)
            continue
        element, allowed = value._type.element, arguments.allowed_types(formal)
        if bound.setdefault(formal.type_str, element) != element:
            raise OxinbError(f"{type_name(bound[formal.type_str])} and {value._type.name} are mixed. Cast one of them.")
        if element not in allowed:
            names = listing(map(type_name, allowed), most=16, last="or")
            raise OxinbError(f"At this opset its input '{formal.name}' is {names}, not {value._type.name}. Cast it.")
    require(not missing, f"It also needs {quoted(missing)}.")
