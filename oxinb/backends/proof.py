"""Shows with a tiny model whether a provider works on an adapter. A broken set-up can be wrong without any error."""

from functools import cache

import numpy as np
import onnx

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import Ending, WorkerLost, is_over_ceiling, retried
from oxinb.runtime.host import time_limit
from oxinb.runtime.session import run_once

_SURELY_HUNG = 60  # seconds
_PROOF = """
<ir_version: 8, opset_import: ["" : 17]>
proof (float[1, 4, 8, 8] x, float[6, 4, 3, 3] w, float[6, 5] m) => (float[1, 6, 6, 5] y) {
    c = Conv(x, w)
    r = Relu(c)
    y = MatMul(r, m)
}
"""


@cache
def why_unusable(engine: Engine) -> str:
    """Run the proof, and say why the engine's adapter cannot be used. Empty if it computes the right values."""
    assert engine.adapter
    try:
        retried(lambda: prove(engine))
        retried(lambda: engine.execution.probe(engine))
    except WorkerLost as lost:
        # A tight limit, or a worker that cannot be reached, says nothing lasting about the adapter.
        if is_over_ceiling(lost) or (lost.ending is Ending.TIMED_OUT and time_limit() < _SURELY_HUNG):
            raise
        engine.host.call("describe")
        return f"A small test model {lost.ending} on {engine.adapter.name}. Update the driver. {lost}"
    except OxinbError as error:
        return str(error)
    return ""


def prove(engine: Engine) -> None:
    """Run a tiny model on the engine, and raise unless it gives numpy's values."""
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
            f"{engine.title} computes wrong values on {engine.adapter.name}: a small test model is off by "
            f"{np.abs(actual - expected).max():.3g}. Update the driver."
        )
