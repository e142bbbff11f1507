"""Finds the nodes of a float32 model that would go wrong in float16, and says why."""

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


def float16_risks(state: State, ranges: TensorRanges) -> Iterator[tuple[str, str]]:
    """Yield the id of each node that must stay in float32, with the reason.

    A tensor stays float32 only if its producer and all its readers do, so all of those are named.
    """
    nodes = state.graph.main_nodes
    float32 = {name for name, declared in state.graph.declared.items() if declared.element == TensorProto.FLOAT}

    def touching(tensors: set[str], reason: str) -> Iterator[tuple[str, str]]:
        floats = tensors & float32
        return ((node.name, reason) for node in nodes if not floats.isdisjoint([*node.input, *node.output]))

    limit = FLOAT16_MAX / HEADROOM
    yield from touching({name for name, most in ranges.magnitudes.items() if most > limit}, "could overflow")
    yield from touching(ranges.growing, "would overflow on a long enough input")
    totals = (*ranges.sums.items(), *ranges.variances.items())
    yield from ((node_id, "could overflow in a sum") for node_id, total in totals if total > limit)
    yield from ((node_id, "would split a normalisation") for node_id in _spelled_out_norms(state, nodes))
    yield from touching(_masks_and_epsilons(state, nodes), "would lose a very large or small constant")
    tiny = {name for name, most in ranges.magnitudes.items() if 0 < most < _SMALLEST * HEADROOM}
    yield from touching(tiny, "could underflow")
    producers = state.graph.producers
    waiting = [node for node in nodes if ranges.errors.get(node.name, 0) > _MOST_ERROR]
    followed: set[str] = set()
    while waiting:
        node = waiting.pop()
        sources = [producers[name] for name in node.input if name in producers]
        yield from ((affected.name, "would lose too much precision") for affected in (node, *sources))
        waiting += [source for source in sources if source.op_type in MOVES and source.name not in followed]
        followed.update(source.name for source in sources)


def _spelled_out_norms(state: State, nodes: list[NodeProto]) -> Iterator[str]:
    """Yield the ids of the nodes in normalisations that are written as arithmetic around a Sqrt.

    They stay whole: their variance can cancel on other inputs, and the runtime fails on one of mixed types.
    """
    stored = state.graph.stored.keys()
    adding_constants = [node for node in nodes if node.op_type == "Add" and not stored.isdisjoint(node.input)]
    arithmetic = [node for node in nodes if node.op_type in _IN_NORMALISATIONS]
    for group in walk.connected([node for node in adding_constants + arithmetic if _gives_float32(state, node)]):
        ops = {node.op_type for node in group}
        if "Sqrt" in ops and not ops.isdisjoint(_AVERAGES):
            yield from (node.name for node in group)


def _gives_float32(state: State, node: NodeProto) -> bool:
    return state.graph.site(node).type_of(node.output[0]).element == TensorProto.FLOAT


def _masks_and_epsilons(state: State, nodes: list[NodeProto]) -> set[str]:
    """Name the constants outside float16's range, and the values that are made from them.

    Measuring does not find those: the input may mask nothing, or never come near 0.
    """
    stored = state.graph.stored
    fills = {
        fill.output[0]: fill.attribute[0].t for fill in nodes if fill.op_type == "ConstantOfShape" and fill.attribute
    }
    floats = ((name, tensor) for name, tensor in (stored | fills).items() if tensor.data_type == TensorProto.FLOAT)
    sizes = {name: magnitude(state.graph.read(tensor)) for name, tensor in floats}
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
