"""`compare`: runs a model on several providers, and measures their speed and their agreement."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from oxinb.analyses.compare.agreement import Agreement
from oxinb.analyses.compare.result import Comparison
from oxinb.arguments import amount
from oxinb.errors import OxinbWarning
from oxinb.execution.benchmark import LatencyRow, time_runs
from oxinb.execution.coverage import unreached
from oxinb.execution.experiment import Experiment, open_experiment
from oxinb.execution.footprint import why_not_together
from oxinb.execution.judging.judge import MEASURE, Judge
from oxinb.execution.timing import taking_turns
from oxinb.execution.workload import TRIALS, Workload
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.io.weights import content_hash
from oxinb.model.model import ModelLike, graph_of, load
from oxinb.paths import sparing
from oxinb.placement.result import Placement
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike


@sparing()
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
    trials: int = TRIALS,
    pace_ms: float = 0,
) -> Comparison:
    """Time each provider for about `seconds`, and compare its outputs with those of the first.

    inputs: a dict of arrays, an .npy or .npz file, a test_data_set folder, or a list of them, of which the first
        is timed. What is not given is generated from `seed`, `trials` times over, in the sizes that `shapes` asks for.
    fallback: let the CPU stand in for a provider that is absent or refuses the model.
    pace_ms: start a call only this often, as for video frames, rather than back to back.
    """
    seconds, pace_ms, model = amount("seconds", seconds), amount("pace_ms", pace_ms), load(model)
    judge, workload = Judge.of(model, tolerance), Workload.of(model, inputs, shapes, seed, trials)
    with open_experiment(model, workload, providers, fallback=fallback) as experiment:
        return compare_in(experiment, judge, seconds, seed=seed, pace_ms=pace_ms)


def compare_in(
    experiment: Experiment,
    judge: Judge,
    seconds: float,
    *,
    seed: int = 0,
    pace_ms: float = 0.0,
    placement: Placement | None = None,
) -> Comparison:
    """`placement` is the model's on the experiment's DirectML provider, where the caller has it already."""
    graph = graph_of(experiment.model)
    # One more for the CPU without its optimisations.
    if crowded := why_not_together(graph, [*experiment.engines, Engine.cpu(experiment.engines[0].host)]):
        warnings.warn(f"{crowded} They are run one after the other.", OxinbWarning, 4)
    # Its sessions are closed before the model is placed.
    with replace(experiment, keeps_results=True, one_at_a_time=bool(crowded)) as running:
        runs = running.start_all(taking_turns(experiment.engines, seconds))
        running.report("Comparing the outputs", 0)
        errors, histograms = Agreement(running, judge, runs).measure()
        benchmark = time_runs(runs, seconds, seed, running.report, pace=pace_ms / 1e3, on_device=True)
    return Comparison(
        **experiment.about((each.engine for each in runs), placement=placement),
        latency=table_of(LatencyRow, benchmark.rows),
        errors=judge.table(errors),
        samples=benchmark.samples,
        pace_ms=pace_ms,
        _precision=judge.precision,
        _histograms=histograms,
        _measure=MEASURE,
        _model_hash=content_hash(graph),
        _one_at_a_time=bool(crowded),
        _unreached=tuple(unreached(graph, (each.feeds for each in experiment.workload.sets))),
    )
