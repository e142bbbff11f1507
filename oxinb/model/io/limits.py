"""How much oxinb takes on. Each limit is above what real models need; docs/reference/limits.md states them."""

from collections.abc import Iterable
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.remedies import Remedy

MOST_NODES = 1_000_000  # with subgraphs, and with every call of a function expanded
MOST_NESTING = 30  # protobuf itself stops a little deeper
MOST_CALL_DEPTH = 100
MOST_INPUT_BYTES = 4 * 2**30
MOST_SETS = 100  # that are made of one folder, one sound, or one file of token ids
MOST_TEXT_BYTES = 2**24
MOST_SIZE = 2**40  # of one axis
MOST_SAVED_BYTES = 2 * 2**30


def check_input_bytes(total: int) -> None:
    """Refuse one set of inputs of this size, before it is made."""
    if total > MOST_INPUT_BYTES:
        raise OxinbError(
            f"The inputs would take {total:,} bytes; the limit is {MOST_INPUT_BYTES:,}. {Remedy.SMALLER_SHAPES}"
        )


def too_deep() -> OxinbError:
    return OxinbError(f"Its graphs are nested too deeply; the limit is {MOST_NESTING} levels.")


class _Extent(NamedTuple):
    nodes: int = 0
    nesting: int = 0
    calls: int = 0


def check_extent(model: ModelProto) -> None:
    """Refuse a model that is too large or too deep once its functions are expanded, without expanding them."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    known: dict[tuple[str, str, str], _Extent | None] = {}  # None while a function is being measured

    def check(extent: _Extent) -> _Extent:
        if extent.nodes > MOST_NODES:
            expanded = ", with its functions expanded" if functions else ""
            raise OxinbError(f"It has at least {extent.nodes:,} nodes{expanded}; the limit is {MOST_NODES:,}.")
        if extent.nesting > MOST_NESTING:
            raise too_deep()
        if extent.calls > MOST_CALL_DEPTH:
            raise OxinbError(f"Its functions call each other too deeply; the limit is {MOST_CALL_DEPTH} levels.")
        return extent

    def of_function(key: tuple[str, str, str], nesting: int, calls: int) -> _Extent:
        if key not in known:
            known[key] = None
            known[key] = of_nodes(functions[key].node, nesting, calls + 1)
        if (extent := known[key]) is None:
            raise OxinbError(f"Its function '{key[1]}' calls itself, which ONNX does not allow.")
        return extent

    def of_nodes(nodes: Iterable[NodeProto], nesting: int, calls: int) -> _Extent:
        check(_Extent(0, nesting, calls))
        total = deepest = longest = 0
        for node in nodes:
            total += 1
            for _, body in walk.bodies(node):
                inner = of_nodes(body.node, nesting + 1, calls)
                total, deepest, longest = (
                    total + inner.nodes,
                    max(deepest, inner.nesting + 1),
                    max(longest, inner.calls),
                )
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                inner = of_function(key, nesting, calls)
                total, deepest, longest = (
                    total + inner.nodes,
                    max(deepest, inner.nesting),
                    max(longest, inner.calls + 1),
                )
        return check(_Extent(total, deepest, longest))

    check(_Extent(len(model.graph.node)))
    of_nodes(model.graph.node, 0, 0)
    for key in functions:  # the runtime also reads those that are never called
        of_function(key, 0, 0)
