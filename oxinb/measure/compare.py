"""`compare`: runs a model on several providers, and measures their speed and their agreement."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from oxinb.activity import progress
from oxinb.errors import OxinbError
from oxinb.measure import statistics
from oxinb.measure.comparison import Comparison
from oxinb.measure.difference import Difference, difference, unreferenced
from oxinb.measure.runner import Runner
from oxinb.measure.timing import time_in_rounds
from oxinb.measure.verdict import judged, precision_of
from oxinb.model.inputs import Inputs, make_inputs
from oxinb.model.model import Model, ModelLike, load
from oxinb.model.sizes import Shapes
from oxinb.model.values import Array
from oxinb.placement.place import place_on
from oxinb.placement.result import Placement
from oxinb.results.provenance import Provenance
from oxinb.runtime.devices import engines_for
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled
from oxinb.runtime.session import Outputs, WorkerSession


@dataclass
class _Entrant:
    """A provider after its first run. It has no session where it failed and had nothing to fall back to."""

    engine: Engine
    session: WorkerSession | None = None
    outputs: Outputs | None = None
    first_ms: float = math.nan
    failure: str = ""

    @property
    def label(self) -> str:
        return self.engine.provider.label


def compare(
    model: ModelLike,
    providers: Sequence[ProviderLike] = (CPU, DIRECTML),
    inputs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    seconds: float = 5,
    *,
    tolerance: float | None = None,
    fallback: bool = True,
    seed: int = 0,
) -> Comparison:
    """Time each provider for about `seconds`, and compare its outputs with those of the first.

    Inputs that are not given are generated from `seed`, in the sizes that `shapes` asks for.
    A provider that is absent or refuses the model is replaced by the CPU, unless `fallback` is false.
    """
    if not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        raise OxinbError(f"seconds is a number, 0 or more; not {seconds!r}.")
    model = load(model)
    fed = make_inputs(model._copy, inputs, shapes, seed)
    with progress() as report, ExitStack() as sessions:
        report("Starting the worker", 0)
        engines = engines_for(labelled(providers))
        sessions.enter_context(engines[0].host.reserved())
        entrants = []
        for engine in engines:
            report(f"Creating a session on {engine.provider.label}", 0)
            entrants.append(_enter(engine, model, fed, fallback, sessions))
        running = {each.label: each.session for each in entrants if each.session}
        if not running:
            raise OxinbError(" ".join([*dict.fromkeys(each.failure for each in entrants), fed.hint()]).strip())
        errors, histograms = _errors(entrants)
        precision = precision_of(model._copy)
        errors = judged(errors, precision, tolerance)
        samples = time_in_rounds(running, seconds, seed, report)
        sessions.close()
        report("Placing the nodes", 1)
        return Comparison(
            model=model.name,
            provenance=Provenance.of(each.engine for each in entrants),
            latency=_latency(entrants, samples),
            errors=errors,
            samples=samples,
            inputs=fed.table,
            placement=_placement(engines, model, fed),
            _precision=precision,
            _histograms=histograms,
        )


def _enter(engine: Engine, model: Model, fed: Inputs, fallback: bool, sessions: ExitStack) -> _Entrant:
    try:
        runner = sessions.enter_context(Runner(engine, model, fed.shapes, fallback=fallback))
        outputs, first_ms = runner.run(fed.feeds)
    except RuntimeFailure as failure:
        if not fallback and engine.runs_on != CPU:
            raise
        return _Entrant(engine, failure=str(failure))
    return _Entrant(runner.engine, runner.session, outputs, first_ms)


def _placement(engines: list[Engine], model: Model, fed: Inputs) -> Placement | None:
    """That of the first DirectML provider. A model that only another provider can load has none."""
    predicting = Engine(engines[0].host, Provider(DIRECTML)).on_cpu("No DirectML provider was named.")
    try:
        return place_on(
            next((each for each in engines if each.provider._kind == DIRECTML), predicting), model, fed.shapes
        )
    except OxinbError:
        return None


def _latency(entrants: list[_Entrant], samples: pd.DataFrame) -> pd.DataFrame:
    rounds = statistics.round_medians(samples)
    rows = []
    for each in entrants:
        engine = each.engine
        calls = samples["ms"][samples["provider"] == each.label].to_numpy()
        median = low = high = math.nan
        if each.session:
            median, low, high = statistics.median_interval(rounds[each.label].to_numpy())
        ratio = statistics.speedup(rounds, "" if engine.fell_back else entrants[0].label, each.label)
        rows.append(
            {
                "provider": each.label,
                "ran_on": engine.runs_on if each.session else None,
                "create_ms": each.session.create_ms if each.session else math.nan,
                "first_ms": each.first_ms,
                "median_ms": median,
                "low_ms": low,
                "high_ms": high,
                **dict(zip(("speedup", "speedup_low", "speedup_high"), ratio, strict=True)),
                "calls": len(calls),
                "asked_for": engine.provider._kind,
                "adapter": engine.adapter.name if engine.adapter else "",
                "fell_back": bool(engine.fell_back),
                "cause": each.failure or engine.fell_back or "",
            }
        )
    return pd.DataFrame(rows)


def _errors(entrants: list[_Entrant]) -> tuple[pd.DataFrame, Array]:
    reference, *others = entrants
    rows, histograms = [], []
    for each in others:
        for name, value in (each.outputs or {}).items():
            if reference.outputs is None or each.engine.fell_back or reference.engine.fell_back:
                found = unreferenced(value)
                found.finding = "no reference" if reference.outputs is None else "not tested: fell back to the CPU"
            else:
                found = difference(reference.outputs[name], value)
            rows.append({"provider": each.label, "output": name, **asdict(found)})
            histograms.append(found.histogram)
    measures = [name for name in asdict(Difference()) if name != "histogram"]
    return pd.DataFrame(rows, columns=["provider", "output", *measures]), np.array(histograms, np.int64)
