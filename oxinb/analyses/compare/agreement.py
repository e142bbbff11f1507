"""Compares each provider's outputs with the reference's, over several inputs and a repeated run."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.execution.benchmark import ProviderRun, enter
from oxinb.execution.difference import Difference, as_tensor, difference, unreferenced
from oxinb.execution.scores import as_scores, top_agreement
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs

RANDOM = "random: the reference differs from itself"
REPEATABLE = 1e-4  # a reference whose threads add up in another order stays below this
_EXTRAS = ["inputs", "noise_floor", "repeat_error", "top1", "top5", "constant"]


class _Tally:
    """One output of one provider, over all inputs."""

    def __init__(self) -> None:
        self.differences: list[Difference] = []
        self.tops: list[tuple[float, float]] = []

    def add(self, name: str, reference: Any, outputs: Outputs | RuntimeFailure) -> None:
        if isinstance(outputs, RuntimeFailure):
            found = unreferenced(reference)
            found.error, found.finding = math.inf, str(outputs)
            self.differences.append(found)
            return
        self.differences.append(difference(reference, outputs[name]))
        wanted, got = as_scores(name, reference), as_scores(name, outputs[name])
        if wanted is not None and got is not None and wanted.shape == got.shape:
            self.tops.append((top_agreement(wanted, got, 1), top_agreement(wanted, got, 5)))

    @property
    def worst(self) -> Difference:
        return max(self.differences, key=lambda each: each.error)


def measure_errors(runs: list[ProviderRun], model: Model, trials: Sequence[Inputs]) -> tuple[pd.DataFrame, Array]:
    """A row and a histogram for each other provider and output, from the input on which it does worst.

    The runs have been run on the first input, and are left with it.
    """
    reference, *others = runs
    usable = reference.outputs is not None and not reference.engine.fell_back
    tested = [each for each in others if each.outputs is not None and usable and not each.engine.fell_back]
    found = _compare(reference, tested, model, trials) if tested else {}
    rows = []
    for each in others:
        for name, value in (each.outputs or {}).items():
            untested = "no reference" if reference.outputs is None else "not tested: fell back to the CPU"
            row = found.get((each.label, name)) or asdict(unreferenced(value)) | {"finding": untested}
            rows.append({"provider": each.label, "output": name, "inputs": 1, "constant": False} | row)
    measures = [name for name in asdict(Difference()) if name != "histogram"]
    table = pd.DataFrame(rows, columns=["provider", "output", *measures, *_EXTRAS])
    return table, np.array([row["histogram"] for row in rows], np.int64)


def _compare(
    reference: ProviderRun, tested: list[ProviderRun], model: Model, trials: Sequence[Inputs]
) -> dict[tuple[str, str], dict[str, Any]]:
    first = reference.outputs or {}
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    floors: dict[str, _Tally] = defaultdict(_Tally)
    varying, done = set(), 0
    with contextlib.ExitStack() as sessions:
        plain = _unoptimised(reference, model, trials[0], sessions)
        for number, trial in enumerate(trials):
            expected = _outputs(reference, trial.feeds) if number else first
            if isinstance(expected, RuntimeFailure):
                if trial.hint():
                    continue  # oxinb made these values up
                raise OxinbError(f"Input {number + 1} of {len(trials)} cannot be used. {expected}")
            done += 1
            varying |= {name for name in first if number and difference(first[name], expected[name]).error}
            for each in [*tested, *filter(None, [plain])]:
                outputs = _outputs(each, trial.feeds) if number else each.outputs or {}
                for name, value in expected.items():
                    (floors[name] if each is plain else tallies[each.label, name]).add(name, value, outputs)
    again = _repeat_errors(reference, trials[0].feeds)
    rows = {}
    for each in tested:
        repeated = _outputs(each, trials[0].feeds)
        for name, value in first.items():
            tally, itself = tallies[each.label, name], _Tally()
            itself.add(name, (each.outputs or {})[name], repeated)
            if itself.worst.error:
                tally.add(name, value, repeated)
            row = asdict(tally.worst)
            row["top1"], row["top5"] = np.mean(tally.tops, axis=0) if tally.tops else (math.nan, math.nan)
            if again[name] > REPEATABLE:
                row |= {"error": math.nan, "finding": RANDOM, "top1": math.nan, "top5": math.nan}
            flat = as_tensor(value)[0].ravel()
            constant = name not in varying and (done > 1 or (flat.size > 1 and bool((flat == flat[0]).all())))
            floor = floors[name].worst.error if plain else math.nan
            extras = {"inputs": done, "noise_floor": floor, "repeat_error": itself.worst.error, "constant": constant}
            rows[each.label, name] = row | extras
    return rows


def _outputs(run: ProviderRun, feeds: Feeds) -> Outputs | RuntimeFailure:
    assert run.session
    try:
        return run.session.run(feeds)[0]
    except RuntimeFailure as failure:
        return failure


def _repeat_errors(reference: ProviderRun, feeds: Feeds) -> dict[str, float]:
    again = _outputs(reference, feeds)
    if isinstance(again, RuntimeFailure):
        raise again
    return {name: difference(value, again[name]).error for name, value in (reference.outputs or {}).items()}


def _unoptimised(
    reference: ProviderRun, model: Model, fed: Inputs, sessions: contextlib.ExitStack
) -> ProviderRun | None:
    """The CPU with its optimisations switched the other way, whose error is the noise floor."""
    engine = reference.engine
    if engine.runs_on != CPU:
        return None
    level = "all" if engine.provider.optimization == "none" else "none"
    untimed = replace(engine.with_options(optimization=level), reuses_buffers=False)
    run = enter(untimed, model, fed, False, sessions)
    return run if run.session else None
