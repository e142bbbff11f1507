"""Which nodes of a float32 model would go wrong in float16, and why."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from oxinb.advice.move import State
from oxinb.advice.precision.magnitudes import TensorRanges
from oxinb.execution.judging.difference import magnitude
from oxinb.graph import walk
from oxinb.graph.operators import MOVES
from oxinb.graph.values import FLOAT16_MAX

HEADROOM = 16  # other inputs will give larger values than those that were measured
_SMALLEST = float(np.finfo(np.float16).smallest_normal)  # adapters may flush what is smaller to zero
_MOST_ERROR = 1e-2
_PASS_MASKS_ON = (*MOVES, "Add", "Sub", "Mul", "Neg", "Cast", "Sum")
_TAKE_EPSILONS = ("Add", "Max", "Clip")
_PASS_EPSILONS_ON = (*MOVES, "Sqrt", "Reciprocal", "Pow", "Cast")
_AVERAGES = ("ReduceMean", "ReduceSum")
_IN_NORMALISATIONS = (
    *_AVERAGES,
    *("Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Max", "Clip"),
    *("Reshape", "Expand", "Squeeze", "Unsqueeze", "Cast"),
)


def float16_risks(state: State, found: TensorRanges) -> Iterator[tuple[str, str]]:
    """Ids with reasons. A tensor stays float32 only if its producer and all its readers do, so all are named."""
    nodes = state.graph.main_nodes
    float32 = {name for name, each in state.graph.declared.items() if each.element == TensorProto.FLOAT}

    def touching(tensors: set[str], reason: str) -> Iterator[tuple[str, str]]:
        floats = tensors & float32
        return ((node.name, reason) for node in nodes if not floats.isdisjoint([*node.input, *node.output]))

    limit = FLOAT16_MAX / HEADROOM
    yield from touching({name for name, most in found.magnitudes.items() if most > limit}, "could overflow")
    yield from touching(found.growing, "would overflow on a long enough input")
    totals = (*found.sums.items(), *found.variances.items())
    yield from ((each, "could overflow in a sum") for each, total in totals if total > limit)
    yield from ((each, "would split a normalisation") for each in _normalisations(state, nodes))
    yield from touching(_beyond_range(state, nodes), "would lose a very large or small constant")
    tiny = {name for name, most in found.magnitudes.items() if 0 < most < _SMALLEST * HEADROOM}
    yield from touching(tiny, "could underflow")
    producers = state.graph.producers
    waiting = [node for node in nodes if found.errors.get(node.name, 0) > _MOST_ERROR]
    followed: set[str] = set()
    while waiting:
        node = waiting.pop()
        sources = [producers[name] for name in node.input if name in producers]
        yield from ((each.name, "would lose too much precision") for each in (node, *sources))
        waiting += [each for each in sources if each.op_type in MOVES and each.name not in followed]
        followed.update(each.name for each in sources)


def _normalisations(state: State, nodes: list[NodeProto]) -> Iterator[str]:
    """Those written out as arithmetic around a Sqrt, which stay whole.

    Their variance can cancel on inputs unlike the one measured, and the runtime fails on one of mixed types.
    """
    stored = state.graph.stored.keys()
    adding_constants = [node for node in nodes if node.op_type == "Add" and not stored.isdisjoint(node.input)]
    arithmetic = [node for node in nodes if node.op_type in _IN_NORMALISATIONS]
    for run in walk.connected([node for node in adding_constants + arithmetic if _gives_float32(state, node)]):
        ops = {node.op_type for node in run}
        if "Sqrt" in ops and not ops.isdisjoint(_AVERAGES):
            yield from (node.name for node in run)


def _gives_float32(state: State, node: NodeProto) -> bool:
    return state.graph.site(node).type_of(node.output[0]).element == TensorProto.FLOAT


def _beyond_range(state: State, nodes: list[NodeProto]) -> set[str]:
    """Masks and epsilons, with what is made from them: the measured input may hide nothing, or never come near 0."""
    stored = state.graph.stored
    fills = {n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "ConstantOfShape" and n.attribute}
    floats = ((name, each) for name, each in (stored | fills).items() if each.data_type == TensorProto.FLOAT)
    sizes = {name: magnitude(state.graph.read(each)) for name, each in floats}
    huge = {name for name, most in sizes.items() if most > FLOAT16_MAX}
    epsilons = {name for name, most in sizes.items() if 0 < most < _SMALLEST}
    guarded: set[str] = set()
    for node in nodes:
        op = node.op_type
        if op in _PASS_MASKS_ON and not huge.isdisjoint(node.input):
            huge.update(node.output)
        passes = op in _PASS_EPSILONS_ON or (op == "Div" and node.input[0] in stored)
        if (passes and not guarded.isdisjoint(node.input)) or (
            op in _TAKE_EPSILONS and not epsilons.isdisjoint(node.input)
        ):
            guarded.update(node.output)
    return huge | epsilons | guarded
