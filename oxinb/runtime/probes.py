"""Tiny models that show whether DirectML works on an adapter."""

import numpy as np
import onnx

from oxinb.errors import OxinbError
from oxinb.model.working_copy import WorkingCopy
from oxinb.runtime.engine import Adapter, Engine
from oxinb.runtime.host import Host
from oxinb.runtime.providers import DIRECTML, Provider
from oxinb.runtime.session import WorkerSession

_PROOF = """
<ir_version: 8, opset_import: ["" : 17]>
proof (float[1, 4, 8, 8] x, float[6, 4, 3, 3] w, float[6, 5] m) => (float[1, 6, 6, 5] y) {
    c = Conv(x, w)
    r = Relu(c)
    y = MatMul(r, m)
}
"""
_DIRECTML_ONLY = Provider(DIRECTML, config={"session.disable_cpu_ep_fallback": "1"})


def prove(host: Host, adapter: Adapter) -> None:
    """Raise unless DirectML computes the right values here. A broken set-up can be wrong without any error."""
    random = np.random.default_rng(0)
    shapes = {"x": (1, 4, 8, 8), "w": (6, 4, 3, 3), "m": (6, 5)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    windows = np.lib.stride_tricks.sliding_window_view(feeds["x"], (3, 3), axis=(2, 3))
    expected = np.maximum(np.einsum("nchwij,ocij->nohw", windows, feeds["w"]), 0) @ feeds["m"]
    model = WorkingCopy(onnx.parser.parse_model(_PROOF))
    with WorkerSession(Engine(host, _DIRECTML_ONLY, adapter), model) as session:
        actual = session.run(feeds)[0]["y"]
    if not np.allclose(actual, expected, rtol=1e-2, atol=1e-1):
        raise OxinbError(
            f"DirectML computes wrong values on {adapter.name}: a small test model is off by "
            f"{np.abs(actual - expected).max():.3g}. Update the driver."
        )
