"""What may cure some nodes without knowing their fault, the least intrusive first."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from onnx import TensorProto

from oxinb.advice import catalogue
from oxinb.advice.cure import on_cpu
from oxinb.advice.fix import SPLIT
from oxinb.advice.fixes import options, stale_shapes
from oxinb.advice.fixes.opset_choice import moved_to_first, ranked_opsets
from oxinb.advice.precision.retyping import Retyped
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import schema_at
from oxinb.graph.values import type_name
from oxinb.rewrites.opsets.inlining import expand
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.retyping import retyped
from oxinb.rewrites.rule import Change, Rule
from oxinb.runtime.providers import Provider
from oxinb.wording import listing

Ids = Collection[str]
_EXPAND = Rule("expand-functions", "", expand, "Write the faulty operator with simpler ones ({}).")
_SMALL = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# Each holds every value of the old type. DirectML does no arithmetic in float64, so that moves a node to the CPU.
_WIDER: dict[int, int] = {TensorProto.FLOAT16: TensorProto.FLOAT, **dict.fromkeys(_SMALL, TensorProto.INT32)}
_WIDEST: dict[int, int] = {
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.FLOAT), TensorProto.DOUBLE),
    **dict.fromkeys((*_SMALL, TensorProto.INT32, TensorProto.UINT32), TensorProto.INT64),
}


@dataclass(frozen=True)
class Remedy:
    """`change` is made to the reproducer first, and then to the whole model."""

    name: str
    change: Callable[[ModelGraph, Ids], Change | None]
    cost: str = ""


SPLIT_OFF = Remedy(SPLIT, on_cpu.split_off, SPLIT)


def remedies(whole: ModelGraph, ids: Ids, provider: Provider) -> Iterator[Remedy]:
    for name, change in options.untried(provider).items():
        yield Remedy(name, partial(_as_it_is, change))
    yield Remedy(stale_shapes.FIX.name, lambda graph, _: stale_shapes.change(graph))
    # A known fault may be wider than its entry says.
    yield from (Remedy(rule.name, rule.apply) for rule in catalogue.CURES)
    yield from (Remedy("other-opset", partial(_at_opset, each)) for each in _other_versions(whole, ids))
    yield Remedy(_EXPAND.name, _EXPAND.apply)
    yield Remedy("wider-type", partial(_widened, _WIDER))
    yield from (Remedy(rule.name, rule.apply) for rule in (on_cpu.RULE, on_cpu.WITHOUT_SHAPES))
    yield Remedy("wider-type", partial(_widened, _WIDEST))
    yield SPLIT_OFF


def _as_it_is(change: Change, _graph: ModelGraph, _ids: Ids) -> Change:
    return change


def _other_versions(graph: ModelGraph, ids: Ids) -> list[int]:
    """The best opset for each other version of the operators. No node loses its kernel there."""
    operators = sorted({graph.by_id[each].op_type for each in ids if not graph.by_id[each].domain})
    found: dict[tuple[int, ...], int] = {}
    for opset in (graph.opset, *ranked_opsets(graph)):
        found.setdefault(tuple(each.since_version if (each := schema_at(op, opset)) else 0 for op in operators), opset)
    return list(found.values())[1:]


def _at_opset(opset: int, graph: ModelGraph, ids: Ids) -> Change:
    why = f"where {listing(sorted({graph.by_id[each].op_type for each in ids}))} has another kernel"
    return Change(f"Move from opset {graph.opset} to {opset}, {why}.", moved_to_first(graph, [opset]).proto)


def _widened(swaps: dict[int, int], graph: ModelGraph, ids: Ids) -> Change | None:
    sites = [site for node in graph.nodes if node.name in ids and (site := Retyped(node, graph, swaps)).changed]
    if not sites:
        return None
    types = listing(sorted({type_name(new) for site in sites for new in site.changed.values()}))
    text = f"Compute {listing(map(node_label, sites), most=3)} in {types}"
    text += ", in which DirectML leaves arithmetic to the CPU" * ("float64" in types)
    return Change(f"{text}.", retyped(graph, {site.node.name: site.slots for site in sites}))
