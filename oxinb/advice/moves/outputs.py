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
_BYTES_A_MS, _MOST_IN_COPIES = 1.2e6, 0.85  # a guess at the speed of copies, and their largest share of a call


def keeping(graph: ModelGraph, names: Collection[str]) -> Change | None:
    """The inputs all stay, so that the model is fed as before."""
    if not (dropped := [name for name in graph.outputs if name not in names]):
        return None
    proto = graph.edit()
    main = proto.graph
    nodes, read = walk.needed(list(main.node), names)
    gone, made = len(main.node) - len(nodes), {name for node in nodes for name in node.output}
    walk.replace_nodes(main, nodes)
    walk.remove_named(main.output, dropped)
    unread = {each.name for each in main.initializer} - read - graph.defaults
    walk.remove_named(main.initializer, unread)
    walk.remove_named(main.input, unread)
    walk.remove_named(main.value_info, {each.name for each in main.value_info} - read - made)
    with_them = f", and {count(gone, 'node')} that nothing else needs" if gone else ""
    return Change(f"Drop {count(len(dropped), 'output')}, {quoted(dropped, most=4)}{with_them}.", proto)


def cheap_ones(outputs: Outputs, needed: Collection[str]) -> list[str]:
    """All but those that are large, and far larger than another. `needed` are those that a next step is made from."""
    sizes = {name: getattr(value, "nbytes", 0) for name, value in outputs.items()}
    smallest = min((each for name, each in sizes.items() if name not in needed), default=0)
    return [name for name, each in sizes.items() if name in needed or each < max(COSTLY_BYTES, 2 * smallest)]


def gain_from_copying_less(state: State, saved: float) -> float:
    """Estimate how many times as fast a call gets with so many fewer bytes to fetch; 0 for next to nothing."""
    share = min(saved / _BYTES_A_MS / state.lab.ms, _MOST_IN_COPIES)
    return 1 / (1 - share) if share > 1 - 1 / NOISE_BAND else 0


def _unasked(state: State) -> Change | None:
    return keeping(state.graph, cheap_ones(state.lab.outputs, state.lab.carried))


def _gain(state: State) -> float:
    outputs = state.lab.outputs
    return 1.2 if ASKED.name not in state.fixes and len(cheap_ones(outputs, state.lab.carried)) < len(outputs) else 0


ASKED = Move("drop-outputs", lambda _: None)
UNASKED = Move(ASKED.name, _unasked, Role.SPEED, OUTPUTS, gain=_gain)
