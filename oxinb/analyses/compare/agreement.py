"""Compares each provider's outputs with the reference's, over the whole workload and a repeated run."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.execution.difference import Difference, Measures, as_tensor, difference, unreferenced
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judge import Untested, random_outputs
from oxinb.execution.scores import top_answers
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs


@dataclass
class ErrorRow(Measures):
    """A row of `Comparison.errors`. The judge adds the last two fields."""

    provider: str = ""
    output: str = ""
    inputs: int = 1
    noise_floor: float = math.nan
    repeat_error: float = math.nan
    top1: float = math.nan
    top5: float = math.nan
    constant: bool = False
    tolerance: float = math.nan
    passed: bool | None = None


class _Tally:
    """One output of one provider, over all inputs."""

    def __init__(self) -> None:
        self.differences: list[Difference] = []
        self.tops: list[tuple[float, float]] = []

    def add(self, name: str, reference: Any, outputs: Outputs | RuntimeFailure) -> None:
        if isinstance(outputs, RuntimeFailure):
            self.differences.append(replace(unreferenced(reference), error=math.inf, finding=str(outputs)))
            return
        self.differences.append(difference(reference, outputs[name]))
        if tops := top_answers(name, reference, outputs[name]):
            self.tops.append(tops)

    @property
    def worst(self) -> Difference:
        return max(self.differences, key=lambda each: each.error)


def measure_errors(experiment: Experiment, runs: list[ProviderRun]) -> tuple[pd.DataFrame, Array]:
    """A row and a histogram for each other provider and output, from the input on which it does worst.

    The runs are left with the first input, ready to be timed.
    """
    reference, *others = runs
    tested = [each for each in others if not (each.cause or reference.cause)]
    found = _compare(experiment, reference, tested) if tested else {}
    untested = Untested.NO_REFERENCE if reference.outputs is None else Untested.FELL_BACK
    rows, histograms = [], []
    for each in others:
        for name, value in (each.outputs or {}).items():
            worst, more = found.get((each.label, name)) or (replace(unreferenced(value), finding=untested), {})
            rows.append(ErrorRow(**worst.measures, provider=each.label, output=name, **more))
            histograms.append(worst.histogram)
    table = table_of(ErrorRow, rows)
    return table[list(dict.fromkeys(["provider", "output", *table]))], np.array(histograms, np.int64)


def _compare(
    experiment: Experiment, reference: ProviderRun, tested: list[ProviderRun]
) -> dict[tuple[str, str], tuple[Difference, dict[str, Any]]]:
    first, sets = reference.outputs or {}, experiment.workload.sets
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    floors: dict[str, _Tally] = defaultdict(_Tally)
    varying, done = set(), 0
    with replace(experiment) as apart:  # the further session is closed before the timing
        plain = _unoptimised(apart, reference.engine)
        for number, fed in enumerate(sets):
            expected = _outputs(reference, fed.feeds) if number else first
            if isinstance(expected, RuntimeFailure):
                if fed.generated:
                    continue
                raise OxinbError(f"Input {number + 1} of {len(sets)} cannot be used. {expected}")
            done += 1
            varying |= {name for name in first if number and difference(first[name], expected[name]).error}
            for each in [*tested, *filter(None, [plain])]:
                outputs = _outputs(each, fed.feeds) if number else each.outputs or {}
                for name, value in expected.items():
                    (floors[name] if each is plain else tallies[each.label, name]).add(name, value, outputs)

    random, rows = random_outputs(first, reference.run(sets[0].feeds)), {}
    for each in tested:
        repeated = _outputs(each, sets[0].feeds)
        for name, value in first.items():
            tally, itself = tallies[each.label, name], _Tally()
            itself.add(name, (each.outputs or {})[name], repeated)
            if itself.worst.error:
                tally.add(name, value, repeated)
            flat, worst = as_tensor(value)[0].ravel(), tally.worst
            more = {
                "inputs": done,
                "noise_floor": floors[name].worst.error if plain else math.nan,
                "repeat_error": itself.worst.error,
                "constant": name not in varying and (done > 1 or (flat.size > 1 and bool((flat == flat[0]).all()))),
            }
            if name in random:
                worst = replace(worst, error=math.nan, finding=Untested.RANDOM)
            elif tally.tops:
                more["top1"], more["top5"] = np.mean(tally.tops, axis=0)
            rows[each.label, name] = worst, more
    return rows


def _outputs(run: ProviderRun, feeds: Feeds) -> Outputs | RuntimeFailure:
    try:
        return run.run(feeds)
    except RuntimeFailure as failure:
        return failure


def _unoptimised(experiment: Experiment, engine: Engine) -> ProviderRun | None:
    """The CPU with its optimisations switched the other way, whose error is the noise floor."""
    if engine.runs_on != CPU:
        return None
    level = "all" if engine.provider.optimization == "none" else "none"
    run = experiment.start(replace(engine.with_options(optimization=level), reuses_buffers=False))
    return run if run.session else None
