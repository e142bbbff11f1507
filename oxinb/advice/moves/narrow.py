"""Computes in a 32-bit type the nodes whose own type DirectML does not take."""

from collections.abc import Collection

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from oxinb.advice.move import NARROW, Move, Role, State
from oxinb.advice.precision.retyping import Retyped, with_types
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.rules import refusal
from oxinb.backends.protocol import Reason
from oxinb.graph import walk
from oxinb.graph.operators import MOVES
from oxinb.graph.site import Site
from oxinb.graph.tracing import shape_values
from oxinb.graph.values import type_name
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, listing

_FAULTS = [fault for fault in FAULTS if fault.name in ("reduce-float64", "reduce-int32")]
_FLOATS: dict[int, int] = {TensorProto.DOUBLE: TensorProto.FLOAT}
_INTEGERS: dict[int, int] = {TensorProto.INT64: TensorProto.INT32, TensorProto.UINT64: TensorProto.UINT32}
_AS_FLOATS: dict[int, int] = dict.fromkeys((TensorProto.INT64, TensorProto.INT32), TensorProto.FLOAT)
_HIGHEST_POWER = 31
_SWAPS = (_FLOATS, _INTEGERS, _FLOATS | _INTEGERS, _AS_FLOATS)  # the least change first


def _affected_ids(state: State) -> set[str]:
    """Return the ids of the nodes that fall back because of their type, or have a known fault in it."""
    return state.falling_back(Reason.TYPE) | state.warned_of(*(fault.name for fault in _FAULTS))


def _propose(state: State) -> Change | None:
    """Give each affected node the least narrowing with which DirectML takes it. Shape arithmetic stays."""
    types = state.adapter_types
    nodes = state.graph.nodes
    ids = _affected_ids(state)
    if state.placement is None:
        ids = {node.name for node in nodes}
    if not ids:
        return None
    shapes, sites = shape_values(state.graph), {}
    for node in nodes:
        if node.name in ids and shapes.isdisjoint(node.output) and not _runs_on_directml(state.graph.site(node), types):
            choices = (Retyped(node, state.graph, swaps) for swaps in _SWAPS)
            if site := next((choice for choice in choices if _runs_on_directml(choice, types)), None):
                sites[node.name] = site
    sites |= _data_movers_between(state, nodes, sites, types)
    # Narrowing a cast by itself would only put another beside it.
    groups = walk.connected([site.node for site in sites.values()])
    useful = (group for group in groups if any(node.op_type != "Cast" for node in group))
    sites = {node.name: sites[node.name] for group in useful for node in group}
    if not sites:
        return None
    swaps = {(state.graph.declared[name].element, new) for site in sites.values() for name, new in site.changed.items()}
    how = listing(f"{type_name(old)} as {type_name(new)}" for old, new in sorted(swaps))
    proto = with_types(state, sites)
    _multiply_out_powers(state, proto, sites)
    return Change(f"Compute {how} in {count(len(sites), 'node')}.", proto)


def _multiply_out_powers(state: State, proto: ModelProto, sites: dict[str, Retyped]) -> None:
    """Replace in `proto` each narrowed integer Pow with one constant exponent by repeated Mul.

    DirectML takes such an int32 Pow and then refuses it, and in float32 it would be inexact.
    """
    stored = state.graph.derive(proto).stored
    taken = walk.defined_anywhere(proto.graph)

    def replacement(node: NodeProto, _scope: GraphProto) -> list[NodeProto]:
        if (
            node.name not in sites
            or node.op_type != "Pow"
            or node.input[1] not in stored
            or node.input[1] in state.graph.defaults
        ):
            return []
        base, exponent = sites[node.name].input(0), state.graph.read(stored[node.input[1]])
        if "int" not in base.name or exponent.size != 1:
            return []
        if exponent.item() not in range(1, _HIGHEST_POWER + 1) or exponent.ndim > len(base.dims or ()):
            raise CannotFix(f"DirectML refuses Pow of integers with the constant exponent {exponent.tolist()}.")
        patch, product = Patch(state.graph.site(node), taken), node.input[0]
        for _ in range(int(exponent.item()) - 1):
            product = patch.add("Mul", product, node.input[0])
        patch.add("Identity", product, to=node.output[0])
        return patch.nodes

    walk.substitute(proto.graph, replacement)


def _runs_on_directml(site: Site, types: Collection[str]) -> bool:
    return not refusal(site, types) and not any(fault.applies(site) for fault in _FAULTS)


def _data_movers_between(
    state: State, nodes: list[NodeProto], sites: dict[str, Retyped], types: Collection[str]
) -> dict[str, Retyped]:
    """Narrow the nodes that only move data from one narrowed node to another, which saves two casts each."""
    narrowed = {name: site.swaps for site in sites.values() for name in site.node.output if name in site.changed}
    downstream = []
    for node in nodes:
        swaps = next((narrowed[name] for name in node.input if name in narrowed), _AS_FLOATS)
        if node.name not in sites and node.op_type in MOVES and swaps is not _AS_FLOATS:
            site = Retyped(node, state.graph, swaps)
            if node.output[0] in site.changed and _runs_on_directml(site, types):
                downstream.append(site)
                narrowed |= dict.fromkeys(node.output, swaps)
    wanted = {name for site in sites.values() for name in site.node.input}
    between = {}
    for site in reversed(downstream):
        if not wanted.isdisjoint(site.node.output):
            between[site.node.name] = site
            wanted.update(site.node.input)
    return between


def _gain(state: State) -> float:
    return 1.5 if state.placement is None or _affected_ids(state) else 0


MOVE = Move("narrow", _propose, Role.SPEED, NARROW, rounds=True, gain=_gain)
