"""Leaves the last nodes to the CPU where they only enlarge the outputs, such as a Resize or a Cast to float32."""

from oxinb.advice.move import SPLIT, Move, Role, State
from oxinb.advice.moves.outputs import COSTLY_BYTES, gain_from_copying_less
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import Change
from oxinb.wording import listing

_CHEAP_OPERATORS = {*MOVES, "Resize", "Upsample", "Cast", "Add", "Sub", "Mul", "Div", "Clip", "Relu", "Sigmoid", "Tanh"}
_MOST_NODES, _MOST_SHARE_LEFT = 8, 0.6  #  of the bytes to copy, for further nodes to be worth moving

_UNKNOWN_BYTES = 2**40


def _best_ending(graph: ModelGraph) -> tuple[list[str], int]:
    """Find the last nodes that leave least to copy when they run on the CPU. Returns their ids and the bytes saved."""

    def size(names: set[str]) -> int:
        """Add up the bytes of these values. One of unknown size counts as large."""
        sizes = (graph.sized.get(name, UNKNOWN).bytes for name in names - graph.constants - graph.inputs.keys())
        return sum(_UNKNOWN_BYTES if known is None else known for known in sizes)

    crossing, taken, best = set(graph.outputs), list[str](), list[str]()
    whole = least = size(crossing)
    for node in reversed(graph.main_nodes if whole < _UNKNOWN_BYTES else ()):
        is_last = all(reader.name in taken for name in node.output for reader, _ in graph.consumers(name))
        if (
            is_last
            and node.op_type in _CHEAP_OPERATORS
            and node.output[0] not in graph.constants
            and len(taken) < _MOST_NODES
        ):
            taken.append(node.name)
            crossing = crossing - set(node.output) | set(filter(None, walk.reads(node)))
            if 0 < size(crossing) <= _MOST_SHARE_LEFT * least:
                best, least = list(taken), size(crossing)
    return best, whole - least


def _propose(state: State) -> Change | None:
    ids, saved = _best_ending(graph := state.graph)
    sites = [graph.site(graph.by_id[node_id]) for node_id in reversed(ids)]
    text = f"Run {listing(map(node_label, sites), most=3)} on the CPU, so that {saved / 1e6:.3g} MB less is copied."
    return Change(text, on_cpu=frozenset(site.node.output[0] for site in sites)) if ids else None


def _gain(state: State) -> float:
    output_bytes = (getattr(value, "nbytes", 0) for value in state.lab.outputs.values())
    if not (state.lab.ms > 0 and sum(output_bytes) >= COSTLY_BYTES):
        return 0
    return gain_from_copying_less(state, _best_ending(state.graph)[1])


MOVE = Move("ending-on-cpu", _propose, Role.SPEED, SPLIT, gain=_gain)
