"""Times advice and the usual recipes on one model of the zoo, each by a bare loop in a process of its own."""

import math
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import oxinb
from benchmarks.zoo.models import SHAPES, filled
from benchmarks.zoo.recipes import recipes
from oxinb.advice.move import FLOAT16, NARROW, NOISE, PIN, SPLIT, STEADY_SHAPES
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.precision import HALVED, Precision
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.runtime.host import directml_host

ALLOWED, BUDGET = (PIN, FLOAT16, NARROW, STEADY_SHAPES, SPLIT, NOISE), 60  # all but quantising and another runtime
REDUCED = {"deeplab": {"y": "classes"}, "upscaler": {"y": "picture"}}


def bare_ms(model: Path, provider: str, folder: Path) -> float:
    """Time it on the folder's feeds.npz, and leave outputs.npz there. Infinite if it does not run."""
    script = Path(__file__).with_name("bare.py")
    arguments = script, model, provider, folder / "feeds.npz", folder / "outputs.npz"
    command = [*directml_host().command, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)
    return math.inf if done.returncode else float(done.stdout.split()[-1])


def usual(file: Path, folder: Path) -> dict[str, float]:
    """Time each recipe whose outputs pass oxinb's tolerance."""
    times, expected = {"the CPU": bare_ms(file, "cpu", folder)}, dict(np.load(folder / "outputs.npz"))
    for name, path in recipes(file, SHAPES[file.stem], folder):
        ms, judge = bare_ms(path, "directml", folder), Judge(Precision("float32" if name == "pin" else HALVED))
        if ms < math.inf and not judge.wrong(expected, dict(np.load(folder / "outputs.npz"))):
            times[name] = ms
    return times


def advised(file: Path, outputs: dict[str, str] | None, recording: Path, folder: Path) -> dict[str, Any]:
    start = time.monotonic()
    advice = oxinb.advise(file, allow=ALLOWED, budget=BUDGET, shapes=SHAPES[file.stem], outputs=outputs)
    seconds, best, saved = time.monotonic() - start, advice.best, folder / recording.stem
    advice.save(recording)
    (best if isinstance(best, oxinb.Pipeline) else oxinb.Pipeline({"model": best})).save(saved)
    row = advice._best
    return {"best": row.candidate, "seconds": seconds, "reported": row.median_ms, "ms": bare_ms(saved, "", folder)}


def measured(name: str, models: Path, recordings: Path) -> dict[str, Any]:
    """Also saves the advice among the recordings."""
    file = filled(name, models)
    with tempfile.TemporaryDirectory(dir=models) as temporary:
        folder = Path(temporary)
        np.savez(folder / "feeds.npz", **make_inputs(graph_of(oxinb.load(file)), None, SHAPES[name], 0).feeds)
        found = {"advice": advised(file, None, recordings / f"zoo-{name}.oxinb", folder)}
        if name in REDUCED:
            found["reduced"] = advised(file, REDUCED[name], recordings / f"zoo-{name}-reduced.oxinb", folder)
        return found | {"usual": usual(file, folder)}
