"""Drops the outputs that nobody reads, with the nodes that only they need."""

from collections.abc import Collection

from oxinb.advice.move import OUTPUTS, Move, Role, State
from oxinb.execution.statistics import NOISE_BAND
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.rewrites.rule import Change
from oxinb.runtime.session import Outputs
from oxinb.wording import count, quoted

COSTLY_BYTES = 1e6
_BYTES_PER_MS, _MOST_IN_COPIES = 1.2e6, 0.85  # a guess at the speed of copies, and their largest share of a call


def keep_only(graph: ModelGraph, names: Collection[str]) -> Change | None:
    """Drop all outputs but `names`, and what only they need. The inputs stay, so the model is fed as before."""
    if not (dropped := [name for name in graph.outputs if name not in names]):
        return None
    proto = graph.edit()
    main = proto.graph
    nodes, read = walk.needed(list(main.node), names)
    removed, made = len(main.node) - len(nodes), {name for node in nodes for name in node.output}
    walk.replace_nodes(main, nodes)
    walk.remove_named(main.output, dropped)
    unread = {tensor.name for tensor in main.initializer} - read - graph.defaults
    walk.remove_named(main.initializer, unread)
    walk.remove_named(main.input, unread)
    walk.remove_named(main.value_info, {info.name for info in main.value_info} - read - made)
    with_them = f", and {count(removed, 'node')} that nothing else needs" if removed else ""
    return Change(f"Drop {count(len(dropped), 'output')}, {quoted(dropped, most=4)}{with_them}.", proto)


def _cheap_outputs(outputs: Outputs, needed: Collection[str]) -> list[str]:
    """Name the outputs to keep: the `needed` ones, and all but those that are large and far larger than another."""
    sizes = {name: getattr(value, "nbytes", 0) for name, value in outputs.items()}
    smallest = min((size for name, size in sizes.items() if name not in needed), default=0)
    return [name for name, size in sizes.items() if name in needed or size < max(COSTLY_BYTES, 2 * smallest)]


def gain_from_copying_less(state: State, saved: float) -> float:
    """Estimate how many times as fast a call gets with `saved` bytes fewer to fetch. 0 if negligible."""
    share = min(saved / _BYTES_PER_MS / state.lab.ms, _MOST_IN_COPIES)
    return 1 / (1 - share) if share > 1 - 1 / NOISE_BAND else 0


def _drop_costly(state: State) -> Change | None:
    return keep_only(state.graph, _cheap_outputs(state.lab.outputs, state.lab.carried_outputs))


def _gain(state: State) -> float:
    outputs = state.lab.outputs
    return (
        1.2
        if REQUESTED.name not in state.fixes and len(_cheap_outputs(outputs, state.lab.carried_outputs)) < len(outputs)
        else 0
    )


REQUESTED = Move("drop-outputs", lambda _: None)  # only names the change that `outputs=` asks for
SUGGESTED = Move(REQUESTED.name, _drop_costly, Role.SPEED, OUTPUTS, gain=_gain)
