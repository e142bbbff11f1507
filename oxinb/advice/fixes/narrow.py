"""Computes in a 32-bit type the nodes whose own type DirectML does not take."""

from collections.abc import Collection

from onnx import ModelProto, NodeProto, TensorProto

from oxinb.advice.fix import NARROW, CannotFix, Case, Change, Fix
from oxinb.advice.precision.common import MOVES, adapter_types, runs
from oxinb.advice.precision.retyping import Retyped, read, retyped, stored_values
from oxinb.backends.directml.faults import HAZARDS
from oxinb.backends.directml.rules import refusal
from oxinb.graph import walk
from oxinb.graph.inference import Site
from oxinb.graph.values import type_name
from oxinb.placement.reasons import shape_values
from oxinb.rewrites.patch import Patch
from oxinb.wording import count, listing

_HAZARDS = [each for each in HAZARDS if each.name in ("reduce-float64", "reduce-int32")]
_FLOATS: dict[int, int] = {TensorProto.DOUBLE: TensorProto.FLOAT}
_INTEGERS: dict[int, int] = {TensorProto.INT64: TensorProto.INT32, TensorProto.UINT64: TensorProto.UINT32}
_AS_FLOATS: dict[int, int] = dict.fromkeys((TensorProto.INT64, TensorProto.INT32), TensorProto.FLOAT)
_HIGHEST_POWER = 31
_CHOICES = (_FLOATS, _INTEGERS, _FLOATS | _INTEGERS, _AS_FLOATS)  # the least change first


def _propose(case: Case) -> Change | None:
    types = adapter_types(case)
    nodes = [node for _, node in walk.nodes(case.model._copy.proto.graph)]
    ids = case.falling_back("type") | case.warned_of(*(each.name for each in _HAZARDS))
    if case.placement is None:
        ids = {node.name for node in nodes}
    if not ids:
        return None
    shapes, sites = shape_values(case.known), {}
    for node in nodes:
        if node.name in ids and shapes.isdisjoint(node.output) and not _runs(case.known.site(node), types):
            choices = (Retyped(node, case.known, swaps) for swaps in _CHOICES)
            if site := next((each for each in choices if _runs(each, types)), None):
                sites[node.name] = site
    sites |= _between(case, nodes, sites, types)
    # Narrowing a cast by itself would only put another beside it.
    useful = (run for run in runs([site.node for site in sites.values()]) if any(n.op_type != "Cast" for n in run))
    sites = {node.name: sites[node.name] for run in useful for node in run}
    if not sites:
        return None
    swaps = {(case.known.declared[name].element, new) for site in sites.values() for name, new in site.changed.items()}
    how = listing(f"{type_name(old)} as {type_name(new)}" for old, new in sorted(swaps))
    proto = retyped(case, sites)
    _multiply_out_powers(case, proto, sites)
    return Change(f"Compute {how} in {count(len(sites), 'node')}.", proto)


def _multiply_out_powers(case: Case, proto: ModelProto, sites: dict[str, Retyped]) -> None:
    """DirectML takes an int32 Pow with one constant exponent, and then refuses it. In float32 it is inexact."""
    stored = stored_values(proto)
    taken = walk.defined_anywhere(proto.graph)

    def replacement(node: NodeProto) -> list[NodeProto]:
        if node.name not in sites or node.op_type != "Pow" or node.input[1] not in stored:
            return [node]
        base, exponent = sites[node.name].input(0), read(case.model._copy, stored[node.input[1]])
        if "int" not in base.name or exponent.size != 1:
            return [node]
        if exponent.item() not in range(1, _HIGHEST_POWER + 1) or exponent.ndim > len(base.dims or ()):
            raise CannotFix(f"DirectML refuses Pow of integers with the constant exponent {exponent.tolist()}.")
        patch, product = Patch(case.known.site(node), taken), node.input[0]
        for _ in range(int(exponent.item()) - 1):
            product = patch.add("Mul", product, node.input[0])
        patch.add("Identity", product, to=node.output[0])
        return patch.nodes

    for _, graph in reversed(list(walk.graphs(proto.graph))):
        walk.replace_nodes(graph, [each for node in graph.node for each in replacement(node)])


def _runs(site: Site, types: Collection[str]) -> bool:
    hazards = (each for each in _HAZARDS if site.node.op_type in each.operators.split())
    return not refusal(site, types) and not any(each.applies(site) for each in hazards)


def _between(
    case: Case, nodes: list[NodeProto], sites: dict[str, Retyped], types: Collection[str]
) -> dict[str, Retyped]:
    """Nodes that only move data from one narrowed node to another, and would otherwise cost two casts."""
    made = {name: site.swaps for site in sites.values() for name in site.node.output if name in site.changed}
    after = []
    for node in nodes:
        swaps = next((made[name] for name in node.input if name in made), _AS_FLOATS)
        if node.name not in sites and node.op_type in MOVES and swaps is not _AS_FLOATS:
            site = Retyped(node, case.known, swaps)
            if node.output[0] in site.changed and _runs(site, types):
                after.append(site)
                made |= dict.fromkeys(node.output, swaps)
    wanted = {name for site in sites.values() for name in site.node.input}
    found = {}
    for site in reversed(after):
        if not wanted.isdisjoint(site.node.output):
            found[site.node.name] = site
            wanted.update(site.node.input)
    return found


FIX = Fix("narrow", _propose, NARROW)
