"""Follows one call through a graph without running it: every shape, and each value that needs no data.

The layers of a model repeat, so each distinct question is answered once. That takes a fraction of the time of general
folding, and what is large is computed only if it is asked for.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import declared_types
from oxinb.graph.operators import is_random, schema_at
from oxinb.graph.values import UNKNOWN, Array, Shape, ValueType, declaration
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import CannotFix

_MOST_SIZES = 16  # a value with more elements does not decide a shape


@dataclass
class Tracer:
    """Traces calls of one graph, and remembers what they have in common."""

    graph: ModelGraph
    numbers: dict[Hashable, int] = field(default_factory=dict)  # values with the same number are equal
    values: dict[int, Array] = field(default_factory=dict)
    inferred: dict[Hashable, list[ValueType]] = field(default_factory=dict)

    def trace(self, data: Mapping[str, ValueType], given: Mapping[str, Array]) -> "Trace":
        """Trace a call. Of the inputs in `data` only the types and shapes are known; those `given` have values."""
        trace = Trace(self, data, given)
        trace.follow(self.graph.main_nodes)
        return trace

    def number(self, key: Hashable) -> int:
        return self.numbers.setdefault(key, len(self.numbers))


class Trace:
    """The shapes of one call, and the values that need no data.

    nodes: in running order, with each If replaced by the branch that it takes.
    types: of each value whose shape could be found.
    known: a number for each value that needs no data. Values with the same number are equal.
    derived: the known values that follow from the call, and not from the weights alone.
    """

    def __init__(self, tracer: Tracer, data: Mapping[str, ValueType], given: Mapping[str, Array]) -> None:
        self._tracer, self.graph = tracer, tracer.graph
        self.nodes: list[NodeProto] = []
        self.producers: dict[str, NodeProto] = {}
        self.types = {name: ValueType.of_stored(tensor) for name, tensor in self.graph.stored.items()} | dict(data)
        self.known = {name: tracer.number(name) for name in self.graph.stored}
        self.derived: set[str] = set()
        for name, value in given.items():
            self._add_derived(name, value)

    def follow(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            if node.op_type == "If" and node.input[0] in self.known:
                branch = walk.attributes(node)["then_branch" if self.value(node.input[0]).all() else "else_branch"]
                self.follow(branch.node)
                self.follow(
                    helper.make_node("Identity", [inner.name], [outer], f"{node.name}/output_{index}")
                    for index, (inner, outer) in enumerate(zip(branch.output, node.output, strict=True))
                )
            elif node.output[0] not in self.graph.stored:
                self.nodes.append(node)
                self.producers.update(dict.fromkeys(node.output, node))
                self._trace_node(node)

    def shape(self, name: str) -> Shape:
        """Return a value's shape, or raise CannotFix with the first node whose shapes could not be found."""
        if (shape := self.types.get(name, UNKNOWN).shape) is not None:
            return shape
        unsized = (
            node for node in walk.needed(self.nodes, [name])[0] if not self.types.keys() >= {*node.output} - {""}
        )
        where = node_label(self.graph.site(node)) if (node := next(unsized, None)) else f"'{name}'"
        raise CannotFix(f"The shapes at {where} depend on the data, or do not fit this length.")

    def value(self, name: str) -> Array:
        """Compute a value that is `known`."""
        values, number = self._tracer.values, self.known[name]
        if number not in values and name in self.graph.stored:
            values[number] = self.graph.read(self.graph.stored[name])
        elif number not in values:
            node = self.producers[name]
            for output, value in zip(node.output, self._evaluate(node), strict=False):
                if output:
                    values[self.known[output]] = value
        return values[number]

    def _add_derived(self, name: str, value: Array) -> None:
        self.known[name] = self._tracer.number(_array_key(value))
        self._tracer.values[self.known[name]] = value
        self.types[name] = _type_of(value)
        self.derived.add(name)

    def _trace_node(self, node: NodeProto) -> None:
        inputs = [name for name in node.input if name]
        if any(name not in self.types for name in inputs) or any(walk.bodies(node)):
            return
        if node.op_type in ("Shape", "Size"):
            shape, attributes = self.shape(inputs[0]), walk.attributes(node)
            part = shape[attributes.get("start") : attributes.get("end")]
            self._add_derived(node.output[0], np.array(part if node.op_type == "Shape" else math.prod(shape), np.int64))
            return
        attributes_key = tuple(attribute.SerializeToString() for attribute in node.attribute)
        operation = node.domain, node.op_type, attributes_key, tuple(map(bool, node.output))
        is_known = all(name in self.known for name in inputs) and self._can_evaluate(node)
        if is_known:
            operands = tuple(self.known.get(name) for name in node.input)
            for index, name in enumerate(node.output):
                self.known[name] = self._tracer.number((operation, operands, index))
            self.known.pop("", None)
            if not self.derived.isdisjoint(inputs):
                self.derived.update(node.output)
        for name, found in zip(node.output, self._infer(node, operation), strict=True):
            if name and found.shape is not None:
                self.types[name] = found
            elif name and is_known:
                self.types[name] = _type_of(self.value(name))

    def _can_evaluate(self, node: NodeProto) -> bool:
        if node.op_type == "DequantizeLinear":  # its weights stay small, and the evaluator lacks its older versions
            return False
        return not node.domain and schema_at(node.op_type, self.graph.opset) is not None and not is_random(node)

    def _infer(self, node: NodeProto, operation: Hashable) -> list[ValueType]:
        small = (name for name in node.input if name in self.known and math.prod(self.shape(name)) <= _MOST_SIZES)
        sizes = {name: self.value(name) for name in small}
        key = (
            operation,
            tuple(_array_key(sizes[name]) if name in sizes else self.types.get(name) for name in node.input),
        )
        if key not in self._tracer.inferred:
            found = declared_types(self._single_node_model(node, sizes))
            self._tracer.inferred[key] = [found.get(name, UNKNOWN) for name in node.output]
        return self._tracer.inferred[key]

    def _evaluate(self, node: NodeProto) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        feeds = {name: self.value(name) for name in node.input if name}
        try:
            with np.errstate(all="ignore"):
                return [
                    np.asarray(value)
                    for value in ReferenceEvaluator(self._single_node_model(node, {})).run(None, feeds)
                ]
        except Exception as error:  # it is plain numpy, and raises whatever that does
            raise CannotFix(f"{node_label(self.graph.site(node))} fails at this length: {error}.") from error

    def _single_node_model(self, node: NodeProto, constants: Mapping[str, Array]) -> ModelProto:
        fed = [
            declaration(name, self.types[name]) for name in dict.fromkeys(node.input) if name not in ("", *constants)
        ]
        outputs = [declaration(name, None) for name in node.output if name]
        weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        graph = helper.make_graph([node], "node", fed, outputs, weights)
        return ModelProto(ir_version=10, opset_import=self.graph.proto.opset_import, graph=graph)


def _array_key(value: Array) -> Hashable:
    return value.dtype, value.shape, value.tobytes()


def _type_of(value: Array) -> ValueType:
    return ValueType("tensor", helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
