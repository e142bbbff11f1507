"""Does advise cure DirectML's faults: with its entries, without them, and in language models?"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx

import oxinb
from benchmarks.isolation import bury
from oxinb.advice.moves import known_faults, registry
from oxinb.backends.directml import backend
from scripts.public_models import MORE_MODELS

FOLDER = Path(__file__).parents[1] / "tests" / "faults"
_OUTCOMES = {name: each["directml"] for name, each in json.loads((FOLDER / "expected.json").read_bytes()).items()}
FAULTY = [name for name, outcome in _OUTCOMES.items() if outcome in ("wrong", "refused")]
_STEPS = 16


@contextmanager
def without_entries() -> Iterator[None]:
    """No warning and no fix knows of any fault."""
    cures = {"keep-float32", *(each.name for each in known_faults.CURES)}
    moves = tuple(each for each in registry.MOVES if each.name not in cures)
    with mock.patch.object(registry, "MOVES", moves), mock.patch.object(backend, "FAULTS", ()):
        yield


def share_on_directml(advice: oxinb.Advice, nodes: int) -> float:
    """Of the original's nodes. Helper nodes on the CPU count against it."""
    return 1 - advice._best.cpu_nodes / nodes if advice._best.directml == "agrees" else 0


def buried(name: str, seed: int = 0) -> oxinb.Advice:
    case, fed = onnx.load(FOLDER / f"{name}.onnx"), dict(np.load(FOLDER / f"{name}.inputs.npz"))
    fed["start"] = fed.pop(case.graph.input[0].name).astype(np.float32)
    with without_entries():
        return oxinb.advise(bury(case, 0.5, False, seed=seed), inputs=fed, allow=("split",))


def _tokens(source: str | Path) -> str:
    best = oxinb.advise(source).best
    run = oxinb.compare(best, ["cpu", best.provider], seconds=0, trials=1, steps=_STEPS, fallback=False)
    wanted = oxinb.compare(source, ["cpu"], seconds=0, trials=1, steps=_STEPS).steps["token"].to_numpy()
    same = (run.steps["token"].to_numpy()[_STEPS:] == wanted).sum()
    products = oxinb.place(best, observe=True).nodes.query("op in ('MatMul', 'Gemm') and device != 'removed'")
    placed = f"{(products['device'] == 'directml').sum()} of {len(products)} products on DirectML"
    return f"{' + '.join(best.fixes)}: {same} of {_STEPS} tokens, passed {run.passed}, {placed}"


def measure() -> dict[str, Any]:
    cures: dict[str, list[str]] = {}
    for name in FAULTY:
        advice = buried(name)
        cures.setdefault(advice._best.candidate, []).append(f"{name} {share_on_directml(advice, 200):.1%}")
    return cures | {
        "gqa_language_model": _tokens(FOLDER / "gqa_language_model.onnx"),
        "whisper_decoder": _tokens(getattr(MORE_MODELS["whisper_decoder"], "source", "")),
    }
