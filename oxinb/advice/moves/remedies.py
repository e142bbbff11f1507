"""Remedies for the nodes to blame, which need not know their fault. The least intrusive comes first.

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
from oxinb.advice.opset_choice import move_to_first_opset, ranked_opsets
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
    """Find the nodes to blame, if a remedy may help."""
    return state.lab.blame() if state.lab.is_curable else None


def _cures(rewrite: Rewrite, blame: Blame) -> bool:
    """True if the reproducer is right after the rewrite."""
    with suppress(Exception):  # the libraries behind the remedies raise in many ways on what they do not support
        case = blame.reproducer
        small = replace(case.graph.without_stale_shapes(), shapes=shapes_of(case.feeds), for_rewriting=True)
        if change := rewrite(small, [node.name for node in small.main_nodes]):
            examiner = Examiner(blame.examiner.engine.with_options(**change.options), blame.examiner.judge)
            return not examiner.examine(
                FedModel(small.derive(change.proto) if change.proto else case.graph, case.feeds)
            )
    return False


def _rewrite_blamed(rewrite: Rewrite, state: State) -> Change | None:
    """Apply a rewrite to the nodes to blame, if it cures their reproducer."""
    return rewrite(state.graph, blame.ids) if (blame := _blame(state)) and _cures(rewrite, blame) else None


def _set_option(name: str, state: State) -> Change | None:
    """Propose an option that cures the reproducer, or any option where no node could be blamed."""
    if not (state.lab.is_curable and (change := options.untried(state.provider).get(name))):
        return None
    return change if (blame := _blame(state)) is None or _cures(lambda *_: change, blame) else None


def _apply_known_cure(rule: Rule, state: State) -> Change | None:
    """Apply a known fault's cure to the nodes to blame, and to those that are warned of that fault.

    A fault may be wider than its entry says.
    """
    warned = known_faults.warned_for(rule, state) if state.lab.is_curable else set()
    if blame := _blame(state):
        return rule.apply(state.graph, warned | blame.ids) if _cures(rule.apply, blame) else None
    return rule.apply(state.graph, warned) if warned else None


def _try_other_opsets(state: State) -> Change | None:
    """Move to the first opset whose other version of the operators cures the reproducer."""
    opsets = _other_versions(state.graph, blame.ids) if (blame := _blame(state)) else ()
    return next(filter(None, (_rewrite_blamed(partial(_move_to_opset, opset), state) for opset in opsets)), None)


def _move_to_cpu(name: str, rewrite: Rewrite, state: State) -> Change | None:
    """Keep on the CPU the nodes to blame, or else those that may be right only by chance."""
    if state.lab.is_curable:
        blame = state.lab.blame()
        return rewrite(state.graph, blame.ids) if blame and (name == SPLIT or _cures(rewrite, blame)) else None
    ids = state.warned_of(*BY_CHANCE)
    return rewrite(state.inlined, ids) if ids and name not in state.fixes else None


def _other_versions(graph: ModelGraph, ids: Ids) -> list[int]:
    """List the best opset for each other version of these nodes' operators. No node loses its kernel there."""
    operators = sorted({graph.by_id[node_id].op_type for node_id in ids if not graph.by_id[node_id].domain})
    opsets: dict[tuple[int, ...], int] = {}
    for opset in (graph.opset, *ranked_opsets(graph)):
        versions = tuple(schema.since_version if (schema := schema_at(op, opset)) else 0 for op in operators)
        opsets.setdefault(versions, opset)
    return list(opsets.values())[1:]


def _move_to_opset(opset: int, graph: ModelGraph, ids: Ids) -> Change:
    why = f"where {listing(sorted({graph.by_id[node_id].op_type for node_id in ids}))} has another kernel"
    return Change(f"Move from opset {graph.opset} to {opset}, {why}.", move_to_first_opset(graph, [opset]).proto)


def _widen(swaps: dict[int, int], graph: ModelGraph, ids: Ids) -> Change | None:
    """Compute these nodes in the wider types of `swaps`."""
    sites = [site for node in graph.nodes if node.name in ids and (site := Retyped(node, graph, swaps)).changed]
    if not sites:
        return None
    types = listing(sorted({type_name(new) for site in sites for new in site.changed.values()}))
    text = f"Compute {listing(map(node_label, sites), most=3)} in {types}"
    if any(TensorProto.DOUBLE in site.changed.values() for site in sites):
        text += ", in which DirectML leaves arithmetic to the CPU"
    return Change(f"{text}.", retyped(graph, {site.node.name: site.slots for site in sites}))


def _remedy(name: str, propose: Callable[[State], Change | None], permission: str = "") -> Move:
    """Make a remedy's move. None fits with fusion at run time, which takes a model whole or not at all."""
    return Move(name, propose, Role.REMEDY, permission, gain=lambda state: state.provider.fusion != AT_RUN_TIME, cost=6)


MOVES = (
    *(_remedy(name, partial(_set_option, name)) for name in ("no-fusion", "no-metacommands", "basic-optimisation")),
    _remedy(stale_shapes.MOVE.name, partial(_rewrite_blamed, lambda graph, _: stale_shapes.delete_stale(graph))),
    *(_remedy(rule.name, partial(_apply_known_cure, rule)) for rule in known_faults.CURES),
    _remedy("other-opset", _try_other_opsets),
    _remedy(_EXPAND.name, partial(_rewrite_blamed, _EXPAND.apply)),
    _remedy("wider-type", partial(_rewrite_blamed, partial(_widen, _WIDER))),
    *(
        _remedy(rule.name, partial(_move_to_cpu, rule.name, rule.apply))
        for rule in (on_cpu.RULE, on_cpu.WITHOUT_SHAPES)
    ),
    _remedy("wider-type", partial(_rewrite_blamed, partial(_widen, _WIDEST))),
    _remedy(SPLIT, partial(_move_to_cpu, SPLIT, on_cpu.split_off), SPLIT),
)
