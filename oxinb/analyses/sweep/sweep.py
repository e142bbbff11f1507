"""`sweep`: latency, throughput and memory as the inputs grow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from oxinb.activity import progress, stop_if_cancelled
from oxinb.analyses.sweep.points import Point, plan
from oxinb.analyses.sweep.result import Sweep
from oxinb.analyses.sweep.rows import ReshapeRow, Sweeper, SweepRow
from oxinb.arguments import amount, as_seed
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.workload import working_guess
from oxinb.model.inputs.given import Given, first_set
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Guess, Shapes
from oxinb.model.model import ModelLike, graph_of, load_model
from oxinb.paths import sparing
from oxinb.placement.place import model_notes
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike


@sparing()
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
    seconds, seed = amount("seconds", seconds), as_seed(seed)
    if not isinstance(over, Mapping | None):
        raise OxinbError(f"The second argument is a dict, such as {{'batch': [1, 4, 16]}}; not {over!r}.")
    model, over = load_model(model), {**(over or {}), **named}
    graph = graph_of(model)
    request = InputRequest(graph, first_set(graph, inputs, shapes), shapes)
    # An input without a declared rank has no shape but those of the sweep.
    smallest = plan(request, over, Guess())[0].shapes
    unranked = {name: shape for name, shape in smallest.items() if graph.inputs[name].dims is None}
    sweeper = Sweeper(model, request, working_guess(request.resized(unranked)), seconds, seed)
    points = plan(request, over, sweeper.guess)
    first_inputs = sweeper.feed(points[0]).table

    rows, reshaping, interrupted = list[SweepRow](), list[ReshapeRow](), False

    def ran_as_asked(engine: Engine) -> list[Point]:
        labels = {row.point for row in rows if row.provider == engine.provider.label and not row.cause}
        return [point for point in points if point.label in labels]

    with progress() as report:
        report("Starting the worker", 0)
        engines = engines_for(providers)
        provenance = Provenance.of(engines)  # now, because an interruption ends the worker
        try:
            for index, point in enumerate(points):
                report(f"Timing {point.label}", 0.7 * index / len(points))
                stop_if_cancelled()
                rows += sweeper.measure(engines, point)
            for index, engine in enumerate(engines):
                report(f"Changing shape on {engine.provider.label}", 0.7 + 0.3 * index / len(engines))
                if not engine.provider.pin:
                    reshaping.extend(sweeper.reshaping(engine, ran_as_asked(engine)))
        except KeyboardInterrupt:
            if not rows:
                raise
            interrupted = True
    used = [engine.adapter for engine in engines if ran_as_asked(engine)]
    return Sweep(
        model=model.name,
        _model_notes=model_notes(model, engines),
        provenance=replace(provenance, adapters=tuple(each for each in provenance.adapters if each in used)),
        table=table_of(SweepRow, rows),
        reshaping=table_of(ReshapeRow, reshaping),
        inputs=first_inputs,
        interrupted=interrupted,
        _points=pd.DataFrame([point.values for point in points]),
    )
