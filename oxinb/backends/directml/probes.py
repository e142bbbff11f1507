"""Tiny models that show whether DirectML works on an adapter."""

from functools import cache

import numpy as np
import onnx

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.runtime.engine import Adapter, Engine, ExecutionProvider
from oxinb.runtime.host import Host
from oxinb.runtime.providers import DIRECTML, Provider, short_name
from oxinb.runtime.session import run_once

_PROOF = """
<ir_version: 8, opset_import: ["" : 17]>
proof (float[1, 4, 8, 8] x, float[6, 4, 3, 3] w, float[6, 5] m) => (float[1, 6, 6, 5] y) {
    c = Conv(x, w)
    r = Relu(c)
    y = MatMul(r, m)
}
"""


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
    """Which of `ADAPTER_TYPES` the adapter has. The runtime does not say, so ask it to place a node of each."""
    engine = Engine(host, Provider(DIRECTML, optimization="none"), adapter, execution)

    def takes(graph: str) -> bool:
        model = ModelGraph(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> probe {graph}'))
        reply = engine.call_on(model, "partition", "probing the adapter", with_weights=False)
        return any(short_name(provider) == DIRECTML for provider, _, _ in reply["assignment"])

    return tuple(name for name, graph in _TYPE_PROBES.items() if takes(graph))


def prove(engine: Engine) -> None:
    """Raise unless DirectML computes the right values here. A broken set-up can be wrong without any error."""
    random = np.random.default_rng(0)
    shapes = {"x": (1, 4, 8, 8), "w": (6, 4, 3, 3), "m": (6, 5)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    windows = np.lib.stride_tricks.sliding_window_view(feeds["x"], (3, 3), axis=(2, 3))
    expected = np.maximum(np.einsum("nchwij,ocij->nohw", windows, feeds["w"]), 0) @ feeds["m"]
    model = ModelGraph(onnx.parser.parse_model(_PROOF))
    actual = run_once(engine.with_options(config={"session.disable_cpu_ep_fallback": "1"}), model, feeds)["y"]
    assert engine.adapter
    if not np.allclose(actual, expected, rtol=1e-2, atol=1e-1):
        raise OxinbError(
            f"DirectML computes wrong values on {engine.adapter.name}: a small test model is off by "
            f"{np.abs(actual - expected).max():.3g}. Update the driver."
        )
