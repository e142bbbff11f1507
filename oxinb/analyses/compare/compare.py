"""`compare`: runs a model on several providers, and measures their speed and their agreement."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from oxinb.activity import progress
from oxinb.analyses.compare.agreement import Agreement
from oxinb.analyses.compare.pictures import picture_pairs
from oxinb.analyses.compare.probes import Probes
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.sounds import sounds_of
from oxinb.analyses.compare.steps import Stepping, StepRow
from oxinb.arguments import amount
from oxinb.errors import OxinbWarning
from oxinb.execution.benchmark import LatencyRow, note_memory, time_runs
from oxinb.execution.experiment import Experiment, open_experiment
from oxinb.execution.footprint import why_not_together
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric, MetricLike
from oxinb.execution.stages import Workloads, staged_engines, workloads_of
from oxinb.execution.timing import prepared_for_timing
from oxinb.execution.workload import TRIALS, Workload
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry
from oxinb.model.io.weights import content_hash
from oxinb.model.loading import load
from oxinb.model.model import ModelLike, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import sparing
from oxinb.placement.hazards import Hazard, at_other_sizes, hazards_of
from oxinb.placement.result import Placement
from oxinb.placement.stages import joined_placement
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike, StageProviders


@sparing()
def compare(
    model: ModelLike | Pipeline,
    providers: Sequence[ProviderLike | StageProviders] = (CPU, DIRECTML),
    inputs: Given = None,
    shapes: Shapes | None = None,
    seconds: float = 5,
    *,
    tolerance: float | None = None,
    fallback: bool = True,
    seed: int = 0,
    trials: int = TRIALS,
    pace_ms: float = 0,
    steps: int | None = None,
    carry: Carry = None,
    metric: MetricLike = None,
    threshold: float | None = None,
) -> Comparison:
    """Time each provider for about `seconds`, and compare its outputs with those of the first.

    inputs: a dict of arrays, an .npy or .npz file, a test_data_set folder, or a list of them, of which the first
        is timed. What is not given is generated from `seed`, `trials` times over, in the sizes that `shapes` asks for.
        A value may also be a picture, a folder of them, `Pictures`, a WAV file, or text for the model's tokenizer.
    steps: calls in a row, with outputs fed back as `carry` says: {input: output}. By default a model whose state oxinb
        recognises gets four. A language model also writes that many tokens by itself on each provider: see `texts`.
    metric: "top1", "cosine", "psnr", "spectrum" for sound, or a function of the reference's and the other's outputs by
        name. It decides the verdict in place of the tolerance, and passes from `threshold` up.
    providers: for a Pipeline, each may be a dict of one for each stage.
    fallback: let the CPU stand in for a provider that is absent or refuses the model.
    pace_ms: start a call only this often, as for video frames, rather than back to back.
    """
    seconds, pace_ms, measure = amount("seconds", seconds), amount("pace_ms", pace_ms), Metric.of(metric, threshold)
    if isinstance(model := load(model), Pipeline):
        workloads = workloads_of(model, inputs, shapes, seed, trials, steps, carry)
        judge = Judge.of(model._whole, tolerance, measure, workloads.whole.state.carry)
        return _compare_stages(
            model, workloads, staged_engines(model, providers), judge, seconds, fallback, seed, pace_ms
        )
    workload = Workload.of(model, inputs, shapes, seed, trials, steps, carry)
    judge = Judge.of(model, tolerance, measure, workload.state.carry)
    with open_experiment(model, workload, providers, fallback=fallback) as experiment:
        return compare_in(experiment, judge, seconds, seed=seed, pace_ms=pace_ms)


def _compare_stages(
    pipeline: Pipeline,
    workloads: Workloads,
    engines: list[Engine],
    judge: Judge,
    seconds: float,
    fallback: bool,
    seed: int,
    pace_ms: float,
) -> Comparison:
    """Each stage by itself, which says whose fault a difference is, and then the whole."""
    stages = {}
    with progress() as report:
        for name, model in pipeline.stages.items():
            distinct = list({each.stages[name].provider.label: each.stages[name] for each in engines}.values())
            with Experiment(model, workloads.stages[name], distinct, fallback, report) as experiment:
                own = Judge.of(model, judge.tolerance, carry=experiment.workload.state.carry)
                stages[name] = compare_in(experiment, own, seconds, seed=seed, by_size=[], is_stage=True)
        meant = {name for each in engines for name, own in each.stages.items() if own.provider._kind != CPU}
        placed = {name: each.placement for name, each in stages.items() if each.placement and name in (meant or stages)}
        with Experiment(workloads.model, workloads.whole, engines, fallback, report) as experiment:
            placement = joined_placement(pipeline, placed) if placed else None
            # A stage's sizes follow from those before it, so only the whole can be given others.
            by_size = [
                hazard
                for name in meant & placed.keys()
                for hazard in at_other_sizes(
                    graph_of(pipeline.stages[name]), workloads.stages[name].first.shapes, hazards_of(placed[name])
                )
            ]
            options: dict[str, Any] = {"seed": seed, "pace_ms": pace_ms, "placement": placement, "by_size": by_size}
            whole = compare_in(experiment, judge, seconds, **options)
    found = pd.concat(
        [table[["at_fault", "opinion"]] for each in stages.values() for table in (each.errors, each.steps)]
    )
    if (blamed := found.dropna())["at_fault"].nunique() == 1:
        for table, column in product((whole.errors, whole.steps), found):
            table.loc[table["passed"].eq(False), column] = blamed[column].iloc[0]
    return replace(whole, stages=stages)


def compare_in(
    experiment: Experiment,
    judge: Judge,
    seconds: float,
    *,
    seed: int = 0,
    pace_ms: float = 0.0,
    placement: Placement | None = None,
    by_size: list[Hazard] | None = None,
    is_stage: bool = False,
) -> Comparison:
    """Compare the experiment's providers.

    placement: the model's on its DirectML provider, where the caller has it already.  by_size: as in `Probes.run`.
    is_stage: texts and a fixed cache are left to the whole.
    """
    graph = graph_of(experiment.model)
    # One more for the CPU without its optimisations.
    if crowded := why_not_together(graph, [*experiment.engines, Engine.cpu(experiment.engines[0].host)]):
        warnings.warn(f"{crowded} They are run one after the other.", OxinbWarning, 4)
    # Its sessions are closed before the model is placed.
    with replace(experiment, keeps_results=True, one_at_a_time=bool(crowded)) as running:
        runs = running.start_all(prepared_for_timing(experiment.engines, seconds))
        running.report("Comparing the outputs", 0)
        # Of two files, the first is only timed on the other providers.
        judged = [runs[0], *(each for each in runs[1:] if each.label in running.others or not running.others)]
        (agreement := Agreement(running, judge, judged)).measure()
        running.revive(runs)
        benchmark = time_runs(runs, seconds, seed, running.report, pace=pace_ms / 1e3, on_device=True)
        stepping = Stepping(running, judge, runs, agreement.random, is_stage)
        steps = stepping.measure(seconds / 2, [each.label for each in judged])
        note_memory(benchmark.rows, runs)
        for row in (each for each in benchmark.rows if each.provider in stepping.usages):
            vars(row).update(vars(stepping.usages[row.provider]))
    about = experiment.about((each.credited for each in runs), placement=placement)
    (probes := Probes(experiment, agreement, about["placement"])).run(stepping.reached, by_size)
    errors, histograms = agreement.table()
    at_fault = pd.Series([row.at_fault for row in steps], dtype=object)
    return Comparison(
        **about,
        latency=table_of(LatencyRow, benchmark.rows),
        errors=errors,
        samples=benchmark.samples,
        steps=judge.table(table_of(StepRow, steps).assign(at_fault=at_fault)),
        _texts=tuple(stepping.texts),
        _step_notes=tuple(stepping.notes),
        _metric_name=judge.metric.name if judge.metric else "",
        _threshold=judge.metric.threshold if judge.metric else 0.0,
        _exempt=judge.metric.exempt if judge.metric else (),
        _pictures=picture_pairs(runs[0], judged[1:]),
        _sounds=sounds_of(judged, experiment.workload.first.feeds),
        pace_ms=pace_ms,
        _precision=judge.precision.coarsest,
        _finer=dict(judge.precision.among(graph.outputs).finer),
        _histograms=histograms,
        _model_hash=content_hash(graph),
        _one_at_a_time=bool(crowded),
        _unreached=tuple(probes.unreached),
        _gaps=(*stepping.gaps, *probes.gaps),
    )
