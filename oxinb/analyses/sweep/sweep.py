"""`sweep`: latency and throughput as the inputs grow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from oxinb.activity import progress, stop_if_cancelled
from oxinb.analyses.sweep.points import Point, plan
from oxinb.analyses.sweep.result import Sweep
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution import statistics
from oxinb.execution.benchmark import Benchmark, check_amounts, contest, entered, timed
from oxinb.execution.workload import working_guess
from oxinb.model.inputs.given import Given, checked
from oxinb.model.inputs.request import Inputs, make_inputs, shapes_of
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike, labelled

_Row = dict[Any, Any]
_RESHAPING_SHARE = 0.25  # of `seconds`
_FIGURES = [
    *("median_ms", "low_ms", "high_ms", "throughput", "throughput_low", "throughput_high"),
    *("speedup", "speedup_low", "speedup_high", "create_ms", "first_ms"),
]
_COLUMNS = ["point", "size", "provider", "ran_on", *_FIGURES, "beats_cpu", "asked_for", "fell_back", "cause"]
_RESHAPING_FIGURES = [
    *("first_ms", "fresh_first_ms", "median_ms", "fresh_median_ms", "slowdown", "slowdown_low", "slowdown_high")
]


def sweep(
    model: ModelLike,
    over: Mapping[str, Sequence[Any]] | None = None,
    /,
    *,
    providers: Sequence[ProviderLike] = (CPU, DIRECTML),
    shapes: Shapes | None = None,
    inputs: Given = None,
    seconds: float = 1,
    seed: int = 0,
    **named: Sequence[Any],
) -> Sweep:
    """Time fresh sessions at each of several sizes, for about `seconds` a provider and point.

    Name a dimension, `batch=[1, 4, 16]`, or an input, `x=[(1, 3, 32, 32), (1, 3, 64, 64)]`; several vary together.
    `over` takes the same as a dict, for names that cannot be keywords. `shapes` and `inputs` set what stays fixed.
    An interruption returns the points that were finished.
    """
    check_amounts(seconds=seconds)
    if not isinstance(over, Mapping | None):
        raise OxinbError(f"The second argument is a dict, such as {{'batch': [1, 4, 16]}}; not {over!r}.")
    model = load(model)
    own = checked(model._copy, inputs)
    planned = partial(plan, model._copy.inputs, {**(over or {}), **named}, shapes, shapes_of(own))
    smallest = planned()[0]
    # An input without a declared rank has no shape but those of the sweep.
    unranked = {
        name: shape
        for name, shape in smallest.shapes.items()
        if name in model._copy.inputs and model._copy.inputs[name].dims is None
    }
    guess = working_guess(model._copy, own, {**(shapes or {}), **unranked})
    points = planned(guess)

    def feed(point: Point) -> Inputs:
        return make_inputs(model._copy, own, point.shapes, seed, guess)

    first_inputs = feed(points[0]).table
    rows: list[_Row] = []
    reshaping: list[_Row] = []
    interrupted = False
    with progress() as report:
        report("Starting the worker", 0)
        engines = engines_for(labelled(providers))
        provenance = Provenance.of(engines)  # now, because an interruption ends the worker
        try:
            for index, point in enumerate(points):
                report(f"Timing {point.label}", 0.7 * index / len(points))
                stop_if_cancelled()
                rows += _measure(engines, model, point, feed, seconds, seed)
            for index, engine in enumerate(engines):
                report(f"Changing shape on {engine.provider.label}", 0.7 + 0.3 * index / len(engines))
                ran = [point for point in points if point.label in _ran_as_asked(rows, engine)]
                for point in () if engine.provider.pin else ran[1:]:
                    reshaping.append(_reshape(engine, model, ran[0], point, feed, seconds, seed))
        except KeyboardInterrupt:
            if not rows:
                raise
            interrupted = True
    used = [engine.adapter for engine in engines if _ran_as_asked(rows, engine)]
    return Sweep(
        model=model.name,
        _model_notes=model.notes,
        provenance=replace(provenance, adapters=tuple(each for each in provenance.adapters if each in used)),
        table=_table(rows, _COLUMNS, _FIGURES),
        reshaping=_table(
            reshaping, ["point", "provider", "began_at", *_RESHAPING_FIGURES, "cause"], _RESHAPING_FIGURES
        ),
        inputs=first_inputs,
        interrupted=interrupted,
        _points=pd.DataFrame([point.values for point in points]),
    )


def _table(rows: list[_Row], columns: list[str], figures: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(figures, float))


def _ran_as_asked(rows: list[_Row], engine: Engine) -> set[str]:
    return {row["point"] for row in rows if row["provider"] == engine.provider.label and not row["cause"]}


def _measure(
    engines: list[Engine], model: Model, point: Point, feed: Callable[[Point], Inputs], seconds: float, seed: int
) -> list[_Row]:
    about: dict[str, Any] = {"point": point.label, "size": point.size}
    try:
        result = contest(engines, model, feed(point), seconds=seconds, seed=seed)
    except (OxinbError, MemoryError) as error:
        failed = {"ran_on": None, "beats_cpu": False, "fell_back": False, "cause": str(error) or "Out of memory."}
        return [about | failed | {"provider": e.provider.label, "asked_for": e.provider._kind} for e in engines]
    table = result.latency.assign(**about)
    for rate, time in (("throughput", "median_ms"), ("throughput_low", "high_ms"), ("throughput_high", "low_ms")):
        table[rate] = point.size * 1e3 / table[time]
    table["beats_cpu"] = _beats_cpu(result)
    return table.to_dict("records")


def _beats_cpu(result: Benchmark) -> list[bool]:
    """Whether each provider is clearly faster than the first that is the CPU."""
    table, rounds = result.latency, statistics.round_medians(result.samples)
    ran = set(table["provider"][table["cause"] == ""])
    cpu = next(iter(table["provider"][table["asked_for"] == CPU]), None)
    return [
        label != cpu and {label, cpu} <= ran and statistics.clear_winner(rounds[[cpu, label]]) == label
        for label in table["provider"]
    ]


def _reshape(
    engine: Engine, model: Model, first: Point, point: Point, feed: Callable[[Point], Inputs], seconds: float, seed: int
) -> _Row:
    """A session that has run the first point changes to this one, and is timed against a fresh session."""
    about = {"point": point.label, "provider": engine.provider.label, "began_at": first.label}
    try:
        fed = feed(point)
        with (
            progress() as report,
            entered([engine.with_options(label="changed")], model, feed(first), False, report) as (changed,),
        ):
            assert changed.session
            _, changed.first_ms = changed.session.run(fed.feeds)
            with entered([engine.with_options(label="fresh")], model, fed, False, report) as (fresh,):
                result = timed([changed, fresh], seconds * _RESHAPING_SHARE, seed, report)
    except (OxinbError, MemoryError) as error:
        return about | {"cause": str(error) or "Out of memory."}
    old, new = result.latency.to_dict("records")
    times = (old["first_ms"], new["first_ms"], old["median_ms"], new["median_ms"])
    figures = (*times, new["speedup"], new["speedup_low"], new["speedup_high"])
    return about | dict(zip(_RESHAPING_FIGURES, figures, strict=True)) | {"cause": ""}
