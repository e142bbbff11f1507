"""`compare`: runs a model on several providers, and measures their speed and their agreement."""

from collections.abc import Sequence

from oxinb.activity import progress
from oxinb.analyses.compare.agreement import measure_errors
from oxinb.analyses.compare.result import Comparison
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import check_amounts, entered, timed
from oxinb.execution.judge import judged, precision_of
from oxinb.execution.timing import taking_turns
from oxinb.execution.workload import working_trials
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.request import Inputs
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, load
from oxinb.placement.place import place_on
from oxinb.placement.result import Placement
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled


def compare(
    model: ModelLike,
    providers: Sequence[ProviderLike] = (CPU, DIRECTML),
    inputs: Given = None,
    shapes: Shapes | None = None,
    seconds: float = 5,
    *,
    tolerance: float | None = None,
    fallback: bool = True,
    seed: int = 0,
    trials: int = 3,
    pace_ms: float = 0,
) -> Comparison:
    """Time each provider for about `seconds`, and compare its outputs with those of the first.

    inputs: a dict of arrays, an .npy or .npz file, a test_data_set folder, or a list of them, of which the first
        is timed. What is not given is generated from `seed`, `trials` times over, in the sizes that `shapes` asks for.
    fallback: let the CPU stand in for a provider that is absent or refuses the model.
    pace_ms: start a call only this often, as for video frames, rather than back to back.
    """
    check_amounts(seconds=seconds, pace_ms=pace_ms)
    model = load(model)
    fed = working_trials(model._copy, inputs, shapes, seed, trials)
    with progress() as report:
        report("Starting the worker", 0)
        engines = engines_for(labelled(providers))
        with entered(taking_turns(engines, seconds), model, fed[0], fallback, report) as runs:
            report("Comparing the outputs", 0)
            errors, histograms = measure_errors(runs, model, fed)
            precision = precision_of(model._copy)
            errors = judged(errors, precision, tolerance)
            timings = timed(runs, seconds, seed, report, pace=pace_ms / 1e3, on_device=True)
        report("Placing the nodes", 1)
        return Comparison(
            model=model.name,
            provenance=Provenance.of(timings.engines),
            latency=timings.latency,
            errors=errors,
            samples=timings.samples,
            inputs=fed[0].table,
            placement=placement_for(engines, model, fed[0]),
            pace_ms=float(pace_ms),
            _model_notes=model.notes,
            _precision=precision,
            _histograms=histograms,
        )


def placement_for(engines: Sequence[Engine], model: Model, fed: Inputs) -> Placement | None:
    """That of the first DirectML provider. A model that only another provider can load has none."""
    predicting = Engine(engines[0].host, Provider(DIRECTML)).on_cpu("No DirectML provider was named.")
    try:
        return place_on(
            next((each for each in engines if each.provider._kind == DIRECTML), predicting), model, fed.shapes
        )
    except OxinbError:
        return None
