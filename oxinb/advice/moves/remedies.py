"""What may cure the nodes to blame without knowing their fault, the least intrusive first.

Each is tried on the reproducer, which is quick, and then made on the whole model.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from onnx import TensorProto

from oxinb.advice import on_cpu
from oxinb.advice.blame import Blame
from oxinb.advice.move import SPLIT, Move, Role, State
from oxinb.advice.moves import known_faults, options, stale_shapes
from oxinb.advice.opset_choice import moved_to_first, ranked_opsets
from oxinb.advice.precision.retyping import Retyped
from oxinb.advice.trial import BY_CHANCE
from oxinb.analyses.isolate.faults import Examiner, FedModel
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import schema_at
from oxinb.graph.values import type_name
from oxinb.model.inputs.request import shapes_of
from oxinb.rewrites.opsets.inlining import expand
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.retyping import retyped
from oxinb.rewrites.rule import Change, Rule
from oxinb.runtime.providers import AT_RUN_TIME
from oxinb.wording import listing

Ids = Collection[str]
Rewrite = Callable[[ModelGraph, Ids], Change | None]
_EXPAND = Rule("expand-functions", "", expand, "Write the faulty operator with simpler ones ({}).")
_SMALL = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# Each holds every value of the old type. DirectML does no arithmetic in float64, so that moves a node to the CPU.
_WIDER: dict[int, int] = {TensorProto.FLOAT16: TensorProto.FLOAT, **dict.fromkeys(_SMALL, TensorProto.INT32)}
_WIDEST: dict[int, int] = {
    **dict.fromkeys((TensorProto.FLOAT16, TensorProto.FLOAT), TensorProto.DOUBLE),
    **dict.fromkeys((*_SMALL, TensorProto.INT32, TensorProto.UINT32), TensorProto.INT64),
}


def _blame(state: State) -> Blame | None:
    return state.lab.blame() if state.lab.is_curable else None


def _cures(rewrite: Rewrite, blame: Blame) -> bool:
    """Whether the reproducer is right after the rewrite."""
    with suppress(Exception):  # the libraries behind the remedies raise in many ways on what they do not support
        case = blame.reproducer
        small = replace(case.graph.without_stale_shapes(), shapes=shapes_of(case.feeds), for_rewriting=True)
        if change := rewrite(small, [node.name for node in small.main_nodes]):
            examiner = Examiner(blame.examiner.engine.with_options(**change.options), blame.examiner.judge)
            return not examiner.examine(
                FedModel(small.derive(change.proto) if change.proto else case.graph, case.feeds)
            )
    return False


def _on_blamed(rewrite: Rewrite, state: State) -> Change | None:
    return rewrite(state.graph, blame.ids) if (blame := _blame(state)) and _cures(rewrite, blame) else None


def _option(name: str, state: State) -> Change | None:
    """An option needs no node to blame."""
    if not (state.lab.is_curable and (change := options.untried(state.provider).get(name))):
        return None
    return change if (blame := _blame(state)) is None or _cures(lambda *_: change, blame) else None


def _known(rule: Rule, state: State) -> Change | None:
    """A known fault may be wider than its entry says, and the nodes that it warns of need the cure too."""
    warned = known_faults.warned_for(rule, state) if state.lab.is_curable else set()
    if blame := _blame(state):
        return rule.apply(state.graph, warned | blame.ids) if _cures(rule.apply, blame) else None
    return rule.apply(state.graph, warned) if warned else None


def _other_opset(state: State) -> Change | None:
    opsets = _other_versions(state.graph, blame.ids) if (blame := _blame(state)) else ()
    return next(filter(None, (_on_blamed(partial(_at_opset, each), state) for each in opsets)), None)


def _off_directml(name: str, rewrite: Rewrite, state: State) -> Change | None:
    """For the nodes to blame, or else for those that may be right only by chance."""
    if state.lab.is_curable:
        blame = state.lab.blame()
        return rewrite(state.graph, blame.ids) if blame and (name == SPLIT or _cures(rewrite, blame)) else None
    ids = state.warned_of(*BY_CHANCE)
    return rewrite(state.inlined, ids) if ids and name not in state.fixes else None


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


def _remedy(name: str, propose: Callable[[State], Change | None], permission: str = "") -> Move:
    # Fusion at run time takes a model as a whole, or not at all.
    return Move(name, propose, Role.REMEDY, permission, gain=lambda state: state.provider.fusion != AT_RUN_TIME, cost=6)


MOVES = (
    *(_remedy(each, partial(_option, each)) for each in ("no-fusion", "no-metacommands", "basic-optimisation")),
    _remedy(stale_shapes.MOVE.name, partial(_on_blamed, lambda graph, _: stale_shapes.change(graph))),
    *(_remedy(rule.name, partial(_known, rule)) for rule in known_faults.CURES),
    _remedy("other-opset", _other_opset),
    _remedy(_EXPAND.name, partial(_on_blamed, _EXPAND.apply)),
    _remedy("wider-type", partial(_on_blamed, partial(_widened, _WIDER))),
    *(_remedy(r.name, partial(_off_directml, r.name, r.apply)) for r in (on_cpu.RULE, on_cpu.WITHOUT_SHAPES)),
    _remedy("wider-type", partial(_on_blamed, partial(_widened, _WIDEST))),
    _remedy(SPLIT, partial(_off_directml, SPLIT, on_cpu.split_off), SPLIT),
)
