"""Faults planted in DirectML's outputs for the public models, and the verdicts on those outputs as they are."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import oxinb
from oxinb.analyses.compare.compare import compare_in
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.noise import Enough, Noise
from oxinb.execution.workload import Workload
from oxinb.graph.values import Array
from oxinb.model.model import graph_of
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.session import Outputs
from oxinb.wording import shorten
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

SEED, _PLANTS = 2026, 10  # for each model, kind of fault and mask
_MASK, _RUN = -1e9, 8
_KINDS = ("zeroed", "swapped", "shifted", "scaled by 5%")
_ABOVE_THE_NOISE = 10


class _Masked(Noise):
    """The noise of the same model with a mask laid over its output."""

    def __init__(self, noise: Noise, mask: Array) -> None:
        super().__init__(noise.graph, noise.feeds)
        self._noise, self._mask = noise, mask

    def of(self, name: str, enough: Enough = lambda _: False) -> list[tuple[Any, Any]]:
        pairs = (pair for pair in self._noise.of(name) if pair[0].shape == pair[1].shape == self._mask.shape)
        return [(_masked(first, self._mask), _masked(second, self._mask)) for first, second in pairs]


def _masked(value: Array, mask: Array) -> Array:
    return np.where(mask, value.dtype.type(_MASK), value)


def _planted(value: Array, kind: str, random: np.random.Generator) -> Array:
    """In one index of an axis; in a vector, where that would be a single element, in a run of them."""
    axis = random.choice([axis for axis, length in enumerate(value.shape) if length > 1])
    length = value.shape[axis]
    width = max(1, min(_RUN, length // 4)) if length == value.size else 1
    at, other = (np.s_[each * width : (each + 1) * width] for each in random.choice(length // width, 2, replace=False))
    slices, before = np.moveaxis(faulty := value.copy(), axis, 0), np.moveaxis(value, axis, 0)
    if kind == "swapped":
        slices[at], slices[other] = before[other], before[at]
    elif kind == "shifted":  # by one element
        slices[at] = np.roll(before[at], 1)
    else:
        slices[at] *= 0 if kind == "zeroed" else 1.05
    return faulty


def _outcomes(judge: Judge, noise: Noise, expected: Outputs, actual: Outputs, seed: int) -> Iterator[tuple[str, str]]:
    random = np.random.default_rng(seed)
    names = [name for name, each in expected.items() if getattr(each, "dtype", None) == np.float32 and each.size > 1]
    for kind, masked, _ in itertools.product(_KINDS, (False, True), range(_PLANTS if names else 0)):
        name = names[random.integers(len(names))]
        mask = random.random(expected[name].shape) < masked * random.uniform(0.1, 0.9)
        reference, healthy, faulty = (
            _masked(each, mask) for each in (expected[name], actual[name], _planted(actual[name], kind, random))
        )
        changed = faulty != healthy
        # Against how far the two devices are apart on those same elements, and float32's own steps.
        apart = np.abs(healthy - reference)[changed] + np.spacing(np.abs(healthy[changed]))
        if np.abs(faulty - healthy)[changed].sum() <= _ABOVE_THE_NOISE * apart.sum():
            yield kind, "within the noise"
        else:
            passed = judge.output(name, reference, faulty, _Masked(noise, mask)).passed
            yield f"{kind}{', masked' * masked}", "missed" if passed else "caught"


def _trouble(model: oxinb.Model, seed: int, total: Counter[str]) -> str:
    """Add the planted faults' outcomes to `total`. Empty if the model agrees and none is missed."""
    judge, workload = Judge.of(model), Workload.of(model, seed=seed, steps=1)
    with open_experiment(model, workload, ["cpu", "directml"], fallback=False) as experiment:
        try:
            cpu, directml = experiment.start_all()
        except RuntimeFailure as failure:
            return f"no verdict: {str(failure).partition('. ')[0]}"
        run = compare_in(experiment, judge, seconds=0)
    if not run.passed:
        return shorten(run._verdict.text, 200)
    noise = Noise(graph_of(model), experiment.workload.first.feeds)
    outcomes = list(_outcomes(judge, noise, cpu.outputs or {}, directml.outputs or {}, seed))
    total.update(["agrees", *(outcome for _, outcome in outcomes)])
    missed = Counter(kind for kind, outcome in outcomes if outcome == "missed")
    return "; ".join(f"missed {number} {kind}" for kind, number in missed.items())


def measure() -> dict[str, str]:
    figures, total, models = {}, Counter[str](), PUBLIC_MODELS | MORE_MODELS
    for name, about in models.items():
        try:
            figures[name] = _trouble(oxinb.load(about.fetch()), SEED, total)
        except WorkerLost as lost:
            figures[name] = f"no verdict: the worker {lost.ending} at {lost.stage}"
        print(name, figures[name], file=sys.stderr, flush=True)
    planted = total["caught"] + total["missed"]
    return {
        "models that agree": f"{total['agrees']} of {len(models)}",
        "planted faults caught": f"{total['caught']:,} of {planted:,} ({total['caught'] / max(planted, 1):.1%})",
        "within the noise": f"{total['within the noise']:,}",
        **{name: trouble for name, trouble in figures.items() if trouble},
    }
