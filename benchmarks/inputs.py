"""Do public models compare without being told their sizes or values? Do their placements and reports work?"""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import oxinb
from oxinb.execution.workload import Workload, all_finite, working_guess
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.roles import LENGTH, SAMPLES, SIDE, is_mask
from oxinb.model.model import Model, graph_of
from oxinb.wording import shorten
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

_SMALLEST = {SIDE: 32, LENGTH: 8, SAMPLES: 8}
_LARGE_BYTES = 5e6  # the software adapter is too slow for these, so the CPU is compared with itself


def faults(model: Model) -> list[str]:
    """What is wrong with the inputs that oxinb makes."""
    fed = [Workload.of(model, seed=seed).first for seed in (0, 1)]
    with oxinb.Session(model, "cpu") as session:
        first, again, second = (session.run(fed[index].feeds) for index in (0, 0, 1))
    roles = working_guess(InputRequest(graph_of(model), {}, None)).roles
    tests = {
        "too small": any(fed[0].shapes[name][axis] < _SMALLEST.get(role, 0) for (name, axis), role in roles.items()),
        "a mask is not all ones": any(is_mask(name) and not np.all(each == 1) for name, each in fed[0].feeds.items()),
        "not finite": not (all_finite(first) and all_finite(second)),
        "the same for every seed": _same(first, second),
        "not repeatable": not _same(first, again),
    }
    return [fault for fault, found in tests.items() if found]


def _same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def _agrees(model: Model, other: str) -> bool:
    run = oxinb.compare(model, ("cpu", other), seconds=0, fallback=False)
    with tempfile.TemporaryDirectory() as folder:
        run.report(Path(folder, "report.html"))
    return bool(run.passed)


def _is_predicted(model: Model) -> bool:
    observed, predicted = (oxinb.place(model, observe=each).nodes.set_index("id")["device"] for each in (True, False))
    return bool((predicted.reindex(observed.index) == observed).all())


def measure() -> dict[str, Any]:
    models, totals, troubles = PUBLIC_MODELS | MORE_MODELS, Counter[str](), {}
    for name, about in models.items():
        try:
            model = oxinb.load(file := about.fetch())
            troubles[name] = faults(model)
            totals["inputs are fine"] += not troubles[name]
            totals["the comparison agrees"] += _agrees(
                model, "cpu" if file.stat().st_size > _LARGE_BYTES else "directml"
            )
            totals["every node's device is predicted"] += _is_predicted(model)
        except oxinb.OxinbError as error:
            troubles[name] = [f"failed: {shorten(str(error), 200)}"]
    shares = {test: f"{passed} of {len(models)}" for test, passed in totals.items()}
    return shares | {name: found for name, found in troubles.items() if found}
