"""Leaves to the CPU the last nodes where they only enlarge the outputs, such as a Resize or a Cast to float32."""

from oxinb.advice.move import SPLIT, Move, Role, State
from oxinb.advice.moves.outputs import COSTLY_BYTES, gain_from_copying_less
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import Change
from oxinb.wording import listing

_LIGHT = {*MOVES, "Resize", "Upsample", "Cast", "Add", "Sub", "Mul", "Div", "Clip", "Relu", "Sigmoid", "Tanh"}
_MOST_NODES, _WORTH_IT = 8, 0.6  # more nodes must leave at most this share of the bytes


def _ending(graph: ModelGraph) -> tuple[list[str], int]:
    """Find the ids of the last nodes before which the least crosses to the CPU, and how many bytes that saves."""

    def size(names: set[str]) -> int:
        # One of unknown size counts as large.
        sizes = (graph.sized.get(name, UNKNOWN).bytes for name in names - graph.constants - graph.inputs.keys())
        return sum(2**40 if each is None else each for each in sizes)

    crossing, taken, best = set(graph.outputs), list[str](), list[str]()
    whole = least = size(crossing)
    for node in reversed(graph.main_nodes if whole < 2**40 else ()):
        is_last = all(reader.name in taken for name in node.output for reader, _ in graph.consumers(name))
        if is_last and node.op_type in _LIGHT and node.output[0] not in graph.constants and len(taken) < _MOST_NODES:
            taken.append(node.name)
            crossing = crossing - set(node.output) | set(filter(None, walk.reads(node)))
            if 0 < size(crossing) <= _WORTH_IT * least:
                best, least = list(taken), size(crossing)
    return best, whole - least


def _propose(state: State) -> Change | None:
    ids, saved = _ending(graph := state.graph)
    sites = [graph.site(graph.by_id[each]) for each in reversed(ids)]
    text = f"Run {listing(map(node_label, sites), most=3)} on the CPU, so that {saved / 1e6:.3g} MB less is copied."
    return Change(text, on_cpu=frozenset(each.node.output[0] for each in sites)) if ids else None


def _gain(state: State) -> float:
    if not (
        state.lab.ms > 0 and sum(getattr(each, "nbytes", 0) for each in state.lab.outputs.values()) >= COSTLY_BYTES
    ):
        return 0
    return gain_from_copying_less(state, _ending(state.graph)[1])


MOVE = Move("ending-on-cpu", _propose, Role.SPEED, SPLIT, gain=_gain)
