"""Makes a model round differently on every run, as another device would: Monte Carlo arithmetic.

Each tensor that is computed is multiplied by random numbers a few roundings away from 1.
"""

import itertools
import math

from onnx import NodeProto, TensorProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES, quantises
from oxinb.graph.tracing import shape_values
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_WHERE

STRENGTH = "oxinb::jitter"  # a new input: 1 for the usual jitter, 0 for none

_ROUNDING: dict[int, float] = {TensorProto.DOUBLE: 1e-14, TensorProto.FLOAT: 1e-6, TensorProto.FLOAT16: 1e-3}
_BEFORE_QUANTISING, _INT8_STEP = 2e-5, 1e-2  # relative errors; the first tips more ties than any device does
_EXACT = (*MOVES, "Constant", "ConstantOfShape", "CastLike", "Neg", "Abs", "Relu", "Max", "Min", "Clip", "MaxPool")
# These can miss a whole number. Other operators keep one, and masks and indices depend on that.
_AVERAGING = ("Resize", "GridSample", "AveragePool", "GlobalAveragePool", "ReduceMean")
# These are approximated to an absolute error, which is large beside a result near 0.
_APPROXIMATED, _ABSOLUTE = ("Sigmoid", "Tanh", "Erf", "Sin", "Cos"), 2.5e-7


def jittered(file: ModelGraph) -> ModelGraph:
    """Add the jitter to a model. Its outputs are the file's, in the same order but under other names."""
    graph = inlined(file)
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)
    unjittered, seeds = shape_values(graph) | graph.constants, itertools.count()
    scales = {name for node in graph.nodes if quantises(node) for name in node.input[1:] if _is_scalar(graph, name)}
    new_names: dict[str, str] = {}

    def jitter(name: str, node: NodeProto) -> list[NodeProto]:
        if graph.declared.get(name, UNKNOWN).element not in _ROUNDING or graph.declared[name].kind != "tensor":
            return []
        patch = Patch(graph.site(helper.make_node(node.op_type, [], [name], f"jitter{next(seeds)}")), taken)
        new_names[name] = _add_jitter(patch, name, float(next(seeds)))
        return patch.nodes

    for _, scope in reversed(list(walk.graphs(proto.graph))):
        given = [name for name in dict.fromkeys(walk.given(scope)) if name not in unjittered or name in scales]
        nodes = [added for name in given for added in jitter(name, NodeProto())]
        for node in scope.node:
            exact = node.op_type in _EXACT or (
                node.op_type == "Resize" and graph.site(node).get("mode", "nearest") == "nearest"
            )
            names = (name for name in node.output if name in scales or (name and not exact and name not in unjittered))
            nodes += [node, *(added for name in names for added in jitter(name, node))]
        walk.replace_nodes(scope, nodes)
    for _, node in walk.nodes(proto.graph):
        if node.name in graph.by_id:
            node.input[:] = [new_names.get(name, name) for name in node.input]
    for output in (value for _, scope in walk.graphs(proto.graph) for value in scope.output):
        output.name = new_names.get(output.name, output.name)
    proto.graph.input.append(helper.make_tensor_value_info(STRENGTH, TensorProto.FLOAT, []))
    return graph.derive(proto)


def _is_scalar(graph: ModelGraph, name: str) -> bool:
    return name in graph.stored and math.prod(graph.stored[name].dims) == 1


def _add_jitter(patch: Patch, name: str, seed: float) -> str:
    graph, op = patch.site.graph, patch.site.node.op_type
    element, readers = graph.declared[name].element, [node for node, _ in graph.consumers(name) if quantises(node)]
    relative_error = _ROUNDING[element]
    if readers:
        relative_error = max(
            relative_error, _INT8_STEP if any(node.op_type == "MatMulNBits" for node in readers) else _BEFORE_QUANTISING
        )
    # In float32, which the CPU has every kernel for; a float64 keeps its own digits.
    x = patch.add("Cast", name, to_=TensorProto.FLOAT)
    random = patch.add("Mul", patch.add("RandomUniformLike", x, low=-1.0, high=1.0, seed=seed), STRENGTH)
    amplitude = patch.add("Mul", patch.add("Abs", x), patch.constant(relative_error, "float32"))
    if op in _APPROXIMATED and element != TensorProto.DOUBLE:
        amplitude = patch.add("Add", amplitude, patch.constant(_ABSOLUTE, "float32"))
    elif patch.site.opset >= FIRST_OPSET_WITH_WHERE:
        # Whole numbers stay exact unless they are averages. Both tests spare an infinity, which would turn into NaN.
        is_jittered = patch.add("Less", patch.add("Floor", x), x)
        if op in _AVERAGING:
            is_jittered = patch.add("Less", amplitude, patch.constant(math.inf, "float32"))
        amplitude = patch.add("Where", is_jittered, amplitude, patch.constant(0, "float32"))
    offset = patch.add("Mul", amplitude, random)
    if element == TensorProto.DOUBLE:
        return patch.add("Add", name, patch.add("Cast", offset, to_=element))
    return patch.add("Cast", patch.add("Add", x, offset), to_=element)
