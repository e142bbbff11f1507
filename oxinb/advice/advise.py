"""`advise`: finds changes that help a model on DirectML, and proves them."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from oxinb.advice import ranking
from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU, Candidate
from oxinb.advice.fix import COSTS, SPLIT
from oxinb.advice.ranking import Timing
from oxinb.advice.reference import reference_of
from oxinb.advice.result import Advice, CandidateRow, Status
from oxinb.advice.search import Search
from oxinb.advice.stages import advise_stages
from oxinb.advice.verification import Checked, Outcome, Verifier
from oxinb.arguments import amount
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric, MetricLike
from oxinb.execution.stages import workloads_of
from oxinb.execution.steps import with_later_steps
from oxinb.execution.workload import TRIALS, Workload
from oxinb.graph.staged import graphs_in
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes, dimension_labels
from oxinb.model.inputs.state import Carry
from oxinb.model.model import Model, ModelLike, graph_of, load
from oxinb.model.pipeline import Pipeline
from oxinb.paths import sparing
from oxinb.results.provenance import Provenance
from oxinb.rows import shared_fields, table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import retried
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, StageProviders, labelled, stage_providers
from oxinb.wording import listing, quoted


@sparing()
def advise(
    model: ModelLike | Pipeline,
    *,
    allow: Collection[str] = (),
    provider: ProviderLike | StageProviders = DIRECTML,
    inputs: Given = None,
    shapes: Shapes | None = None,
    keep_dynamic: Collection[str] = (),
    seconds: float = 1,
    tolerance: float | None = None,
    trials: int = TRIALS,
    seed: int = 0,
    steps: int | None = None,
    carry: Carry = None,
    metric: MetricLike = None,
    threshold: float | None = None,
) -> Advice:
    """Try the fixes that fit the model, check each by placement, outputs and latency, and pick the best.

    allow: which of "pin", "float16", "narrow" and "split" may enter `best`. They cost generality or precision;
        "split" keeps faulty nodes on the CPU in files of their own, so that `best` is a Pipeline.
    keep_dynamic: dimensions that pinning leaves alone, by name, or as "x[0]" for one that has none.
    seconds: of timing for each candidate. The rest is as for `compare`. The model is not changed.
    A Pipeline gets advice for each stage, and `best` is the pipeline of their best, verified as a whole.
    """
    seconds, allow, measure = amount("seconds", seconds), _among("allow", allow, COSTS), Metric.of(metric, threshold)
    whole = load(model._whole if isinstance(model, Pipeline) else model)
    labels = (label for each in graphs_in(graph_of(whole)) for label in dimension_labels(each.inputs).values())
    keep, judge = _among("keep_dynamic", keep_dynamic, dict.fromkeys(labels)), Judge.of(whole, tolerance, measure)
    if isinstance(model, Pipeline):
        if model._unsplit:
            raise OxinbError("advise made this pipeline of one model. Call it on that model instead.")
        allow -= {SPLIT}  # a stage stays one file
        workloads = workloads_of(model, inputs, shapes, seed, trials, steps, carry)
        advise_one = partial(_advise, allow=allow, keep=keep, seconds=seconds)
        return advise_stages(model, workloads, stage_providers(model.stages, provider), judge, seconds, advise_one)
    workload = Workload.of(whole, inputs, shapes, seed, trials, steps, carry)
    return _advise(whole, workload, labelled([provider])[0], judge, allow, keep, seconds)


def _advise(
    model: Model,
    workload: Workload,
    chosen: Provider,
    judge: Judge,
    allow: frozenset[str],
    keep: frozenset[str],
    seconds: float,
) -> Advice:
    if chosen._kind != DIRECTML or chosen.pin or chosen.target:
        raise OxinbError(
            "advise() needs a DirectML provider with no target, and not pinned. To pin, pass allow=('pin',)."
        )
    workload = with_later_steps(graph_of(model), workload)
    with open_experiment(model, workload, [chosen], fallback=False) as experiment:
        (engine,) = experiment.engines
        experiment.report("Running the original", 0)
        original = Candidate(
            model, replace(chosen, label=""), device_id=engine.adapter.device_id if engine.adapter else 0
        )

        def verifier_by(trusted: Engine) -> Verifier:
            return Verifier(experiment, retried(lambda: reference_of(trusted, model, workload)), judge)

        search = Search(verifier := verifier_by(Engine.cpu(engine.host)), original, keep)
        opinion = search.original.directml.opinion
        if cpu_fault := opinion.text if opinion and opinion.at_fault == CPU else "":
            search = Search(verifier := verifier_by(engine), original, keep)
        tried, reference = _labelled(search.run(allow)), verifier.reference
        if cpu_fault:  # no candidate was run on the CPU
            tried = {label: replace(each, cpu=replace(each.cpu, error=math.nan)) for label, each in tried.items()}
        timed = bool(engine.adapter and not engine.adapter.software)
        if not reference.evaluated and (timed or cpu_fault or tried[ORIGINAL].objection):
            tried[STAY_ON_CPU] = Checked(Candidate(model, Provider(CPU)), cpu=Outcome(objection=cpu_fault))
        timings = ranking.time_all(verifier, tried, seconds) if timed else {}
    sound = {label: each for label, each in tried.items() if not each.objection}
    best = ranking.choose({k: each for k, each in sound.items() if allow.issuperset(each.candidate._costs)}, timings)
    rows = [_row(label, each, label == best, allow, timings.get(label)) for label, each in tried.items()]
    counts = dict.fromkeys(
        ("cpu_nodes", "fallbacks", "warnings"), int if all(each.placement for each in tried.values()) else float
    )
    return Advice(
        model=model.name,
        provenance=Provenance.of([engine]),
        table=table_of(CandidateRow, rows).astype(counts),
        inputs=workload.first.table,
        before=tried[ORIGINAL].placement,
        after=tried[best].placement,
        _reference="DirectML" if cpu_fault else "ONNX's reference evaluator" if reference.evaluated else "the CPU",
        _cpu_fault=cpu_fault,
        _examples=len(reference.examples),
        _metric=judge.metric.name if judge.metric else "",
        _absence=engine.fell_back or "",
        _candidates={label: each.candidate for label, each in (sound | {best: tried[best]}).items()},
    )


def _among(argument: str, given: Collection[str], known: Collection[str]) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given or ())
    if unknown := sorted(names.difference(known)):
        raise OxinbError(f"{argument} has {quoted(unknown)}; it can have {quoted(known)}.")
    return names


def _labelled(tried: list[Checked]) -> dict[str, Checked]:
    labels: dict[str, Checked] = {}
    for each in tried:
        label = each.candidate._label
        labels[label if label not in labels else f"{label} #{len(labels)}"] = each
    return labels


def _row(label: str, checked: Checked, best: bool, allow: frozenset[str], timing: Timing | None) -> CandidateRow:
    candidate, placement, forbidden = (
        checked.candidate,
        checked.placement,
        not allow.issuperset(checked.candidate._costs),
    )
    status = Status.REJECTED if checked.objection else Status.NOT_ALLOWED if forbidden else Status.VERIFIED
    if not (checked.cpu.tested and checked.directml.tested):
        status = Status.NOT_TESTED
    needs = f"It needs allow={tuple(candidate._costs)!r}." if forbidden else ""
    return CandidateRow(
        candidate=label,
        status=Status.BEST if best else status,
        why=checked.objection or " ".join(filter(None, (needs, checked.caveat, checked.directml.caveat))),
        costs=listing(candidate._costs) if candidate._costs else "",
        cpu_nodes=placement.counts[CPU] + len(candidate._on_cpu) if placement else math.nan,
        fallbacks=placement.causes["nodes"].sum() if placement else math.nan,
        warnings=len(placement.warnings) if placement else math.nan,
        cpu_error=checked.cpu.error,
        directml=checked.on_directml,
        directml_error=checked.directml.error,
        score=checked.cpu.score if math.isnan(checked.directml.score) else checked.directml.score,
        top1=checked.cpu.top1 if math.isnan(checked.directml.top1) else checked.directml.top1,
        **shared_fields(timing or Timing(label), CandidateRow),
        changes=" ".join(candidate.changes),
    )
