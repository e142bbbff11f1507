"""Loading, placing and per-layer error, against the last release. It needs the git history."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.public_models import PUBLIC_MODELS

RELEASED = "e57c6d4"
_ROOT, _TURNS = Path(__file__).parents[1], 5
_STEPS = """
import json, sys, timeit, oxinb
oxinb.layer_errors("sample:cnn", ["cpu", "cpu"])  # starts the worker
steps = {
    "load": lambda: oxinb.load(sys.argv[1]),
    "place": lambda: oxinb.place(sys.argv[1], observe=False),
    "layer_errors": lambda: oxinb.layer_errors(sys.argv[1], ["cpu", "cpu"]),
}
print(json.dumps({name: min(timeit.repeat(step, number=1, repeat=2)) for name, step in steps.items()}))
"""


def _seconds(checkout: Path, model: Path) -> dict[str, float]:
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    return dict(
        json.loads(subprocess.check_output([sys.executable, "-c", _STEPS, model], cwd=checkout, env=environment))
    )


def measure() -> dict[str, str]:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["tar", "-x", "-C", folder],
            input=subprocess.check_output(["git", "archive", RELEASED], cwd=_ROOT),
            check=True,
        )
        for name in ("ocr_detector", "minilm", "piper"):
            model = PUBLIC_MODELS[name].fetch()
            before, now = zip(
                *((_seconds(Path(folder), model), _seconds(_ROOT, model)) for _ in range(_TURNS)), strict=True
            )
            for step in now[0]:
                old, new = (min(each[step] for each in side) for side in (before, now))
                figures[f"{name}: {step}"] = f"{new / old:.2f} ({new:.3g} s against {old:.3g} s)"
    return figures
