"""Chooses the nodes of a float32 model that can be converted to float16."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from onnx import TensorProto

from oxinb.advice.move import State
from oxinb.advice.precision.float16_limits import float16_risks
from oxinb.advice.precision.magnitudes import TensorRanges, measure_with_growth
from oxinb.advice.precision.retyping import Retyped
from oxinb.backends.directml.rules import refusal
from oxinb.backends.protocol import Reason
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.tracing import shape_values
from oxinb.graph.values import FLOAT16_MAX
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix
from oxinb.wording import ratio

UNMEASURED = "cannot be measured inside a subgraph"
_HALVED: dict[int, int] = {TensorProto.FLOAT: TensorProto.FLOAT16}
_measured: WeakKeyDictionary[ModelGraph, tuple[Inputs, TensorRanges]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Float16Nodes:
    """The nodes of a model that compute in float32, and which of them must stay so.

    sites: all of them as they would be in float16, in running order.  kept: the reason for each that must stay.
    """

    sites: dict[str, Retyped]
    kept: dict[str, str]
    ranges: TensorRanges

    @classmethod
    def of(cls, state: State) -> "Float16Nodes":
        """Measure the model's tensors, once for each model and input, and choose the nodes."""
        sites, kept = _convertible(state)
        if not sites.keys() - kept.keys():
            return cls(sites, kept, TensorRanges())
        if "float16" not in state.adapter_types:
            raise CannotFix("The adapter lacks float16.")
        if (file := graph_of(state.model)) not in _measured or _measured[file][0] is not state.fed:
            _measured[file] = state.fed, measure_with_growth(state)
        for node_id, reason in float16_risks(state, ranges := _measured[file][1]):
            if node_id in sites:
                kept.setdefault(node_id, reason)
        return cls(sites, kept, ranges)

    def margin(self, ids: list[str]) -> str:
        """Say how far the values of these nodes stay from overflowing, and at which sizes that was measured."""
        largest = max((self.ranges.magnitudes.get(name, 0) for id in ids for name in self.sites[id].changed), default=0)
        if not largest:
            return ""
        room = f"float16 holds {ratio(FLOAT16_MAX / largest)} times that"
        return f" Their values reach {largest:.3g}{self.ranges.where}, and {room}."


def _convertible(state: State) -> tuple[dict[str, Retyped], dict[str, str]]:
    """Return the nodes that compute in float32, and the reason for each that must stay so whatever its values."""
    sites, kept = {}, {}
    shapes, shape_arithmetic = shape_values(state.graph), state.falling_back(Reason.SHAPE_ARITHMETIC)
    for path, node in walk.nodes(state.graph.proto.graph):
        site = Retyped(node, state.graph, _HALVED)
        if not site.changed or node.op_type in SHAPE_OPERATORS:
            continue
        sites[node.name] = site
        if node.name in shape_arithmetic or refusal(site, state.adapter_types):
            kept[node.name] = "would run on the CPU"
        elif node.output[0] in shapes and not any(name in state.graph.weights for name in node.input[:1]):
            kept[node.name] = "would round sizes"
        elif path != walk.MAIN:
            kept[node.name] = UNMEASURED
    return sites, kept
