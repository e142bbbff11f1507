"""`advise`: finds changes that help a model on DirectML, and proves them."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial

from oxinb.activity import OutOfTime, Report, progress
from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.evaluator import Evaluator
from oxinb.advice.goal import Goal
from oxinb.advice.memo import Memo, fingerprint
from oxinb.advice.move import MAX_LENGTH, NOISE, PERMISSIONS, PIN, SPLIT, STEADY_SHAPES
from oxinb.advice.moves import outputs as output_moves
from oxinb.advice.moves import reduce_outputs
from oxinb.advice.moves.registry import moves_before_length, moves_for, moves_with_length
from oxinb.advice.noise_inputs import with_noise_as_inputs
from oxinb.advice.report import advice_from
from oxinb.advice.result import Advice
from oxinb.advice.search import Search
from oxinb.advice.stages import advise_stages
from oxinb.advice.step_timing import has_steps
from oxinb.advice.texts import Texts
from oxinb.analyses.profile.result import largest_part
from oxinb.arguments import amount, whole_number
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric, MetricLike
from oxinb.execution.stages import workloads_of
from oxinb.execution.steps import with_later_steps
from oxinb.execution.workload import TRIALS, Workload
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes, dimension_labels
from oxinb.model.inputs.state import Carry
from oxinb.model.loading import load
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import sparing
from oxinb.runtime.providers import (
    DIRECTML,
    MOST_POSITIONS,
    Provider,
    ProviderLike,
    StageProviders,
    labelled,
    stage_providers,
)
from oxinb.wording import quoted

_PROFILE_TRIALS = 3  # about how many trials' time a profile takes


@sparing()
def advise(
    model: ModelLike | Pipeline,
    *,
    allow: Collection[str] = (),
    goal: str = "speed",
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
    outputs: Collection[str] | Mapping[str, str | None] | None = None,
    max_length: int | None = None,
    budget: float = 120,
) -> Advice:
    """Try the fixes that fit the model, check each by placement, outputs and latency, and pick the best.

    allow: what `best` may cost. "pin": fixed input sizes. "float16", "narrow": precision. "steady-shapes": a slow call
        at each change of shape. "split": it is a Pipeline, partly on the CPU. "noise": random nodes become inputs.
        "runtime": Windows ML's runtime or a plug-in provider, of those that are installed.
        "int8", "int4": weights in so few bits, judged by `metric` or else as `compare_models` judges.
    goal: "speed", or "memory" for the least GPU memory, which without a GPU is the smallest file.
    outputs: keep only these. A dict also reduces each on the device, so that less is copied. "classes": the best
        class, as integers. "picture": uint8. None: as it is. "classes:1" gives the axis, and "picture:-1,1" the range.
    max_length: permits a language model a cache of this fixed length, for prompt and answer together. `best` then
        generates with fixed shapes, and saves as a folder.
    budget: seconds, after which nothing new is tried. The original and the cure of its known faults are always
        finished. An interrupt gives the best so far too, and the next call on the same model and inputs goes on.
    keep_dynamic: dimensions that pinning leaves alone, by name, or as "x[0]" for one that has none.
    seconds: of timing for each candidate. The rest is as for `compare`. The model is not changed.
    A Pipeline gets advice for each stage, and `best` is the pipeline of their best, verified as a whole.
    """
    seconds, allow, measure = (
        amount("seconds", seconds),
        _among("allow", allow, PERMISSIONS),
        Metric.of(metric, threshold),
    )
    if goal not in list(Goal):
        raise OxinbError(f"goal is 'speed' or 'memory', not {goal!r}.")
    spending = Budget(amount("budget", budget))
    model = load(model)
    whole = load(model._whole if isinstance(model, Pipeline) else model)
    labels = (label for each in graphs_in(graph_of(whole)) for label in dimension_labels(each.inputs).values())
    keep = _among("keep_dynamic", keep_dynamic, dict.fromkeys(labels))
    if PIN in allow and not keep:  # shapes that may be fixed are steady
        allow |= {STEADY_SHAPES}
    if max_length is not None:
        max_length, allow = whole_number("max_length", max_length, MOST_POSITIONS), allow | {MAX_LENGTH}
    if isinstance(model, Pipeline):
        if outputs is not None:
            raise OxinbError("outputs= is for one model. Call advise on that stage, and make a Pipeline with its best.")
        if model._unsplit:
            raise OxinbError("advise made this pipeline of one model. Call it on that model instead.")
        workloads = workloads_of(model, inputs, shapes, seed, trials, steps, carry)
        providers, judge = stage_providers(model.stages, provider), Judge.of(whole, tolerance, measure)
        with Memo.renewed() as memo:
            request = _Request(memo, allow - {SPLIT}, keep, seconds, Goal(goal), max_length=max_length, is_stage=True)
            texts = _texts(graph_of(whole), workloads.whole, max_length)
            return advise_stages(
                model, workloads, providers, judge, seconds, spending, texts, partial(_advise, request)
            )
    kept = _among("outputs", graph_of(whole).outputs if outputs is None else outputs, graph_of(whole).outputs)
    if not kept:
        raise OxinbError(f"outputs is empty; it can have {quoted(graph_of(whole).outputs)}.")
    wishes = {name: each for name, each in outputs.items() if each is not None} if isinstance(outputs, Mapping) else {}
    for name, wish in wishes.items():
        reduce_outputs.check_wish(name, wish)
    (chosen,) = labelled([provider])
    with progress() as report, Memo.renewed() as memo, ThreadPoolExecutor(1) as beside:
        beside.submit(copy_context().run, engines_for, [chosen])  # its worker takes seconds to start
        report("Preparing the inputs", 0)
        whole, noise = memo.light(whole), ""
        workload = Workload.of(whole, inputs, shapes, seed, trials, steps, carry)
        judge = Judge.of(whole, tolerance, measure, workload.state.carry)
        if lost := sorted(
            {*workload.state.carry.values(), workload.state.logits} - (kept - wishes.keys()) - {"", None}
        ):
            raise OxinbError(
                f"The next step needs {quoted(lost, most=3)}. Keep that whole in outputs, or pass carry=False."
            )
        if NOISE in allow:
            whole, workload, noise = with_noise_as_inputs(whole, kept, workload, seed)
        request = _Request(memo, allow, keep, seconds, Goal(goal), kept, noise, tuple(wishes.items()), max_length)
        texts = _texts(graph_of(whole), workload, max_length)
        return _advise(request, whole, workload, chosen, judge, spending, report, texts)


def _texts(graph: ModelGraph, workload: Workload, max_length: int | None) -> Texts | None:
    """None unless it is a language model whose cache can be given a fixed length."""
    state = workload.state
    if state.tokens and any(graph.inputs[name].shape is None for name in state.carry):
        return Texts(graph, workload)
    if max_length:
        raise OxinbError(
            "max_length is for a language model with a cache that grows: one that takes token ids and past keys and "
            "values, and gives logits. oxinb finds none here. Leave max_length out, or export the model with its past."
        )
    return None


@dataclass(frozen=True)
class _Request:
    """`outputs` are those to keep. `noise` says how the model's noise was made an input."""

    memo: Memo
    allow: frozenset[str]
    keep: frozenset[str]
    seconds: float
    goal: Goal
    outputs: frozenset[str] | None = None
    noise: str = ""
    reductions: tuple[tuple[str, str], ...] = ()
    max_length: int | None = None
    is_stage: bool = False  # which must stay one file, in the runtime of the others


def _advise(
    request: _Request,
    model: Model,
    workload: Workload,
    chosen: Provider,
    judge: Judge,
    budget: Budget,
    report: Report,
    texts: Texts | None,
) -> Advice:
    if chosen._kind != DIRECTML or chosen.pin or chosen.target:
        raise OxinbError(
            "advise() needs a DirectML provider with no target, and not pinned. To pin, pass allow=('pin',)."
        )
    if chosen.max_length:
        raise OxinbError(f"Pass max_length={chosen.max_length} to advise() itself, and not to its provider.")
    report("Starting the worker", 0)
    (engine,), model = engines_for([chosen]), request.memo.light(model)
    device_id = engine.adapter.device_id if engine.adapter else chosen._device_id
    original = wanted = Candidate(model, replace(chosen, label=""), device_id)
    original._store = request.memo.store_of(model)
    if texts and not texts.stage:
        original._prompt = workload.state, texts.feeds
    if request.outputs and (dropped := output_moves.keeping(graph_of(model), request.outputs)):
        wanted = original._changed((output_moves.ASKED, dropped))
    moves = moves_for(engine, may_change_runtime=not request.is_stage)
    if request.max_length:
        moves = moves_with_length(request.max_length) if texts else moves_before_length()
    settings = request.keep, request.seconds, request.outputs, request.reductions, judge.tolerance, judge.metric, moves
    others = [(graph_of(other).digest, other.provider) for other in texts.others.values()] if texts else []
    key = (
        fingerprint(model, workload),
        engine.host,
        engine.adapter,
        engine.fell_back,
        original.provider,
        settings,
        request.goal,
        *others,
    )
    # What a function of the user's gives may have changed since the last call.
    known = None if judge.metric and judge.metric.function else request.memo.search(key)
    workload = known[0].verifier.workload if known else with_later_steps(graph_of(wanted), workload)
    with Experiment(wanted, workload, [engine], fallback=False, report=report, explains=False) as experiment:
        if not known:
            evaluator = Evaluator(
                experiment,
                original,
                wanted,
                judge,
                request.keep,
                request.seconds,
                dict(request.reductions),
                request.goal,
                texts,
            )
            if request.max_length and not texts and evaluator.on_cpu:  # an encoder is timed before it has fixed shapes
                evaluator.on_cpu.timing = None
            known = evaluator, Search(evaluator, moves, evaluator.start, request.goal)
        evaluator, search = known
        evaluator.attach(experiment, budget)
        try:
            search.run(request.allow, budget)
            limit = _largest_part(evaluator, search, budget)
        finally:
            evaluator.runs.close()
    request.memo.keep(key, evaluator, search)
    return advice_from(evaluator, search, model.name, request.noise, limit)


def _largest_part(evaluator: Evaluator, search: Search, budget: Budget) -> str:
    """Say where the time goes, if nothing has helped and there is time to measure it."""
    best, start = search.best, search.start
    is_unchanged = best and (best is start or best.stays_on_cpu)
    if (
        is_unchanged
        and start.timing
        and not (start.objection or has_steps(evaluator.verifier.workload))
        and budget.left > _PROFILE_TRIALS * start.seconds
    ):
        with suppress(OxinbError, OutOfTime), budget.enforced():
            breakdown = evaluator.lab_of(start).on_directml[1]
            return largest_part(breakdown.parts, breakdown.unfused_ms)
    return ""


def _among(argument: str, given: Collection[str], known: Collection[str]) -> frozenset[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = frozenset(map(str, given if several else [] if given is None else [given]))
    if unknown := sorted(names.difference(known)):
        raise OxinbError(f"{argument} has {quoted(unknown)}; it can have {quoted(known)}.")
    return names
