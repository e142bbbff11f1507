"""If and Loop, whose bodies are Python functions or GraphProtos."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper

from oxinb.builder.arguments import shown
from oxinb.builder.checks import differ, require
from oxinb.builder.core import Core
from oxinb.builder.inference import check_node, explained, graph_types
from oxinb.builder.value import Operand, Scope, Value
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.values import ValueType
from oxinb.wording import count, listing, quoted

Body = Callable[..., Any] | GraphProto
_COUNTER, _CONDITION = ValueType("tensor", TensorProto.INT64, ()), ValueType("tensor", TensorProto.BOOL, ())


class ControlFlow(Core):
    def if_op(
        self,
        cond: Operand,
        then_branch: Body,
        else_branch: Body,
        n_outputs: int | None = None,
        *,
        name: str | None = None,
    ) -> list[Value]:
        """The results of one branch. A function takes no arguments, and returns a value or a list of them."""
        condition = self._single(cond, _CONDITION, "cond")
        (then_graph, first), (else_graph, second) = self._body(then_branch, []), self._body(else_branch, [])
        if [each.element for each in first] != [each.element for each in second]:
            raise OxinbError(f"The branches must give the same types, not {_listed(first)} against {_listed(second)}.")
        node = helper.make_node("If", [condition._key], [], then_branch=then_graph, else_branch=else_graph)
        return self._finish(node, list(map(_either, first, second)), n_outputs, name)

    def loop_op(
        self,
        max_trip_count: "Operand | None" = None,
        cond: "Operand | None" = None,
        body: Body | None = None,
        initial: Sequence[Operand] = (),
        n_outputs: int | None = None,
        *,
        name: str | None = None,
    ) -> list[Value]:
        """`body(i, cond, *carried)` returns `(go_on, *carried, *collected)`, as in ONNX.

        The results are the last carried values, then the collected ones, stacked. The function is called again
        if a carried value changes its shape, with that size unknown.
        """
        trips = "" if max_trip_count is None else self._single(max_trip_count, _COUNTER, "max_trip_count")._key
        condition = self._single(True if cond is None else cond, _CONDITION, "cond")
        starts = [self._value(each) for each in _as_list(initial)]
        carried = [each._type for each in starts]
        while True:
            graph, (go_on, *results) = self._body(body, [_COUNTER, condition._type, *carried], [_CONDITION, *carried])
            kinds = [each.element for each in results[: len(carried)]]
            if not _is_single(go_on, _CONDITION) or kinds != [each.element for each in carried]:
                wanted, got = _listed([_CONDITION, *carried]), _listed([go_on, *results])
                raise OxinbError(f"The body must return a condition and the carried values, {wanted}, not {got}.")
            if (widened := list(map(_either, carried, results))) == carried:
                break
            carried = widened
        stacked = [each if each.dims is None else replace(each, dims=(None, *each.dims)) for each in results]
        node = helper.make_node("Loop", [trips, condition._key, *(each._key for each in starts)], [], body=graph)
        return self._finish(node, carried + stacked[len(carried) :], n_outputs, name)

    def _finish(self, node: NodeProto, types: list[ValueType], n_outputs: int | None, name: str | None) -> list[Value]:
        require(types, f"This {node.op_type} gives nothing. Carry or collect a value.")
        require(n_outputs in (None, len(types)), f"n_outputs is {n_outputs}, but the body gives {_listed(types)}.")
        return self._append(node, types, name)

    def _single(self, given: Operand, wanted: ValueType, what: str) -> Value:
        value = self._value(given, wanted.element)
        require(_is_single(value._type, wanted), f"{what} must be a single {wanted.name}, not {value}.")
        return value

    def _body(
        self, source: Body | None, takes: Sequence[ValueType], gives: Sequence[ValueType] = ()
    ) -> tuple[GraphProto, list[ValueType]]:
        """The graph and its outputs' types. Plain numbers among its first results take the types in `gives`."""
        if isinstance(source, GraphProto):
            with explained(f"The body '{source.name}'", []):
                return self._adopt(source, takes)
        if not callable(source):
            raise OxinbError(f"A body is a function or a GraphProto, not {shown(source)}.")
        try:
            inspect.signature(source).bind(*takes)
        except TypeError:
            raise OxinbError(f"This body must take {count(len(takes), 'argument')}: {_listed(takes)}.") from None
        outer, self._scope = self._scope, Scope()
        try:
            inputs = [self._new_value("body_input", each) for each in takes]
            returned = _as_list(source(*inputs))
            require(returned, "The body returned nothing. Return a value, or a list of them.")
            made = {key for node in self._scope.nodes for key in node.output}
            outputs = []
            for index, each in enumerate(returned):
                value = self._value(each, gives[index].element if index < len(gives) else None)
                # Each output must come from a node of the body, and only once.
                outputs.append(value if value._key in made else self._one("Identity", value))
                made.discard(value._key)
            nodes, _ = walk.needed(self._scope.nodes, (each._key for each in outputs))
            graph = helper.make_graph(nodes, "body", [v._info() for v in inputs], [v._info() for v in outputs])
            return graph, [each._type for each in outputs]
        finally:
            self._scope.is_open, self._scope = False, outer

    def _adopt(self, source: GraphProto, takes: Sequence[ValueType]) -> tuple[GraphProto, list[ValueType]]:
        """A copy that uses keys for names. It reads outer values by the names that they were given."""
        holder = helper.make_node("If", [], [], body=source)
        graph = holder.attribute[0].g
        graph.name = graph.name or "body"
        require(graph.output, "It has no outputs.")
        require(len(graph.input) == len(takes), f"It must have {count(len(takes), 'input')}: {_listed(takes)}.")
        unknown = [name for name in walk.captured(holder) if name not in self._names.values]
        require(not unknown, f"It reads {quoted(unknown)}, which this graph lacks. Name a value with its named method.")
        outer = {name: self._own(self._names.values[name]) for name in walk.captured(holder)}
        inner = sorted(walk.defined_anywhere(graph))
        keys = {name: self._names.new_key(name) for name in inner}
        walk.rename_values(graph, keys | {name: value._key for name, value in outer.items()})
        for declared, given in zip(graph.input, takes, strict=True):
            own = ValueType.of(declared.type)
            fits = own.element in (0, given.element) and not any(map(differ, own.dims or (), given.dims or ()))
            require(fits, f"An input is declared {_listed([own])}, but is given {_listed([given])}.")
            declared.type.CopyFrom(helper.make_tensor_type_proto(given.element, given.dims))
        made = {key for node in graph.node for key in node.output}
        for output in graph.output:
            if output.name not in made:
                graph.node.append(helper.make_node("Identity", [output.name], [self._names.new_key("body_output")]))
                output.name = graph.node[-1].output[0]
            made.discard(output.name)
        del graph.value_info[:]
        for output in graph.output:
            if output.type.HasField("tensor_type") and takes:  # what a loop carries may change its shape
                output.type.tensor_type.ClearField("shape")
        for node in graph.node:
            check_node(node, self.opset)
        types = graph_types(graph, outer.values(), self.opset)
        for output, found in zip(graph.output, types, strict=True):
            output.type.CopyFrom(helper.make_tensor_type_proto(found.element, found.dims))
        return graph, types


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _is_single(found: ValueType, wanted: ValueType) -> bool:
    return found.element == wanted.element and not any(differ(dim, 1) for dim in found.dims or ())


def _either(a: ValueType, b: ValueType) -> ValueType:
    """What is known of a value that may have either type."""
    if a.dims is None or b.dims is None or len(a.dims) != len(b.dims):
        return replace(a, dims=None)
    return replace(a, dims=tuple(x if x == y else None for x, y in zip(a.dims, b.dims, strict=True)))


def _listed(types: Iterable[ValueType]) -> str:
    return listing(f"{each.name} {each.shape_text}" for each in types)
