"""Per-layer error of the OCR detector, CPU against CPU: time and peak memory against Polygraphy's."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from oxinb.paths import cache_dir
from scripts.public_models import PUBLIC_MODELS

_OXINB = """
import sys, oxinb
layers = oxinb.layer_errors(sys.argv[1], ("cpu", "cpu"), shapes={"x": (1, 3, 640, 640)})
assert len(layers.table) > 242 and layers.table["passed"].all()
"""
_POLYGRAPHY = """
import sys
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.common import TensorMetadata
from polygraphy.comparator import Comparator, DataLoader
from polygraphy.constants import MARK_ALL

model = BytesFromOnnx(ModifyOutputs(OnnxFromPath(sys.argv[1]), outputs=MARK_ALL))
runners = [OnnxrtRunner(SessionFromOnnx(model), name=name) for name in "ab"]
data = DataLoader(input_metadata=TensorMetadata().add("x", "float32", (1, 3, 640, 640)))
assert Comparator.compare_accuracy(Comparator.run(runners, data_loader=data))
"""


def _polygraphy_folder() -> str:
    folder = cache_dir() / "polygraphy"
    if not folder.exists():
        subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, "polygraphy"])
    return str(folder)


def _cost(code: str, **variables: str) -> dict[str, float]:
    """Of a fresh Python and all its children, imports included."""
    command = [sys.executable, "-c", code, str(PUBLIC_MODELS["ocr_detector"].fetch())]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.03)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"s": time.perf_counter() - start, "peak MB": peak / 1e6}


def measure() -> dict[str, dict[str, float]]:
    theirs, ours = _cost(_POLYGRAPHY, PYTHONPATH=_polygraphy_folder()), _cost(_OXINB)
    ratios = {"time": ours["s"] / theirs["s"], "memory": ours["peak MB"] / theirs["peak MB"]}
    return {"oxinb": ours, "Polygraphy": theirs, "ratio": ratios}
