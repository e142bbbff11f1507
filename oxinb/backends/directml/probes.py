"""Tiny models that show which types DirectML has on an adapter."""

from functools import cache

import onnx

from oxinb.graph.graph import ModelGraph
from oxinb.runtime.engine import Adapter, Engine, ExecutionProvider
from oxinb.runtime.host import Host
from oxinb.runtime.providers import DIRECTML, Provider, short_name

# What an adapter may lack, each with a node that DirectML takes only where it is there.
_TYPE_PROBES = {
    "float16": "(float16[2] x) => (float16[2] y) { y = Abs(x) }",
    "int8": "(int8[2] x) => (int8[2] y) { y = Abs(x) }",
    "int64": "(int64[2] x) => (int64[2] y) { y = Abs(x) }",
    "float64": "(double[2, 2] x) => (double[2, 2] y) { y = Transpose(x) }",
    "int4": "(int4[2] x, float s) => (float[2] y) { y = DequantizeLinear(x, s) }",
    "float16-shaders": "(float16[1, 4, 2] x) => (float16[1, 4, 2] y) { y = DFT(x) }",
}
ADAPTER_TYPES = tuple(_TYPE_PROBES)
DEFAULT_ADAPTER_TYPES = ADAPTER_TYPES[:-1]


@cache
def adapter_types(host: Host, adapter: Adapter, execution: ExecutionProvider) -> tuple[str, ...]:
    """Find which of `ADAPTER_TYPES` the adapter has. The runtime does not say, so it is asked to place one of each."""
    engine = Engine(host, Provider(DIRECTML, optimization="none"), adapter, execution)

    def takes(graph: str) -> bool:
        model = ModelGraph(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> probe {graph}'))
        reply = engine.call_on(model, "partition", "probing the adapter", with_weights=False)
        return any(short_name(provider) == DIRECTML for provider, _, _ in reply["assignment"])

    return tuple(name for name, graph in _TYPE_PROBES.items() if takes(graph))
