"""`advise`: finds the changes that help a model on DirectML, and verifies them."""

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
from oxinb.advice.moves.registry import moves_for, moves_for_decoder, moves_for_encoder
from oxinb.advice.noise_inputs import with_noise_as_inputs
from oxinb.advice.report import advice_from
from oxinb.advice.result import Advice
from oxinb.advice.search import Search
from oxinb.advice.stages import advise_stages, for_generating, with_enough_bits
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
from oxinb.model.inputs.state import Carry, state_of
from oxinb.model.loading import load
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import sparing
from oxinb.runtime.providers import (
    CPU,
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
    seconds, allow, chosen_metric = (
        amount("seconds", seconds),
        _checked_names("allow", allow, PERMISSIONS),
        Metric.of(metric, threshold),
    )
    if goal not in list(Goal):
        raise OxinbError(f"goal is 'speed' or 'memory', not {goal!r}.")
    time_budget = Budget(amount("budget", budget))
    model = load(model)
    whole = load(model._whole if isinstance(model, Pipeline) else model)
    labels = (label for graph in graphs_in(graph_of(whole)) for label in dimension_labels(graph.inputs).values())
    dynamic_dims = _checked_names("keep_dynamic", keep_dynamic, dict.fromkeys(labels))
    if PIN in allow and not dynamic_dims:  # shapes that may be fixed are steady
        allow |= {STEADY_SHAPES}
    if max_length is not None:
        max_length, allow = whole_number("max_length", max_length, MOST_POSITIONS), allow | {MAX_LENGTH}
    if isinstance(model, Pipeline):
        if outputs is not None:
            raise OxinbError("outputs= is for one model. Call advise on that stage, and make a Pipeline with its best.")
        if model._unsplit:
            raise OxinbError("advise made this pipeline of one model. Call it on that model instead.")
        model, dropped = for_generating(model, state_of(model._joined, carry)) if max_length else (model, "")
        whole = model._whole
        workloads = workloads_of(model, inputs, shapes, seed, trials, steps, carry)
        providers, judge = stage_providers(model.stages, provider), Judge.of(whole, tolerance, chosen_metric)
        if max_length and providers[decoder := model._joined.parts[-1].name]._kind == CPU:
            raise OxinbError(f"max_length is for a decoder on DirectML, but '{decoder}' is asked for on the CPU.")
        texts = _generation_check(graph_of(whole), workloads.whole, max_length)
        with Memo.for_new_call() as memo:
            request = _Request(
                memo, allow - {SPLIT}, dynamic_dims, seconds, Goal(goal), max_length=max_length, is_stage=True
            )

            def advise_without(withdrawn: frozenset[str]) -> Advice:
                advise_one = partial(_advise, replace(request, withdrawn=withdrawn))
                return advise_stages(model, workloads, providers, judge, seconds, time_budget, texts, advise_one)

            return replace(with_enough_bits(advise_without), _dropped=dropped)
    kept_outputs = _checked_names(
        "outputs", graph_of(whole).outputs if outputs is None else outputs, graph_of(whole).outputs
    )
    if not kept_outputs:
        raise OxinbError(f"outputs is empty; it can have {quoted(graph_of(whole).outputs)}.")
    reductions = (
        {name: reduction for name, reduction in outputs.items() if reduction is not None}
        if isinstance(outputs, Mapping)
        else {}
    )
    for name, reduction in reductions.items():
        reduce_outputs.check_request(name, reduction)
    (chosen,) = labelled([provider])
    with progress() as report, Memo.for_new_call() as memo, ThreadPoolExecutor(1) as background:
        background.submit(copy_context().run, engines_for, [chosen])  # its worker takes seconds to start
        report("Preparing the inputs", 0)
        whole, noise = memo.with_detached_weights(whole), ""
        workload = Workload.of(whole, inputs, shapes, seed, trials, steps, carry)
        judge = Judge.of(whole, tolerance, chosen_metric, workload.state.carry)
        if lost := sorted(
            {*workload.state.carry.values(), workload.state.logits} - (kept_outputs - reductions.keys()) - {"", None}
        ):
            raise OxinbError(
                f"The next step needs {quoted(lost, most=3)}. Keep that whole in outputs, or pass carry=False."
            )
        if NOISE in allow:
            whole, workload, noise = with_noise_as_inputs(whole, kept_outputs, workload, seed)
        request = _Request(
            memo, allow, dynamic_dims, seconds, Goal(goal), kept_outputs, noise, tuple(reductions.items()), max_length
        )
        texts = _generation_check(graph_of(whole), workload, max_length)
        return _advise(request, whole, workload, chosen, judge, time_budget, report, texts)


def _generation_check(graph: ModelGraph, workload: Workload, max_length: int | None) -> Texts | None:
    """Return what verifies a language model by generating. None for a model without a cache that grows."""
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
    """The arguments of `advise` that hold for every stage, after they have been checked.

    outputs: those to keep.  noise: says how the model's noise was made an input.
    """

    memo: Memo
    allow: frozenset[str]
    keep_dynamic: frozenset[str]
    seconds: float
    goal: Goal
    outputs: frozenset[str] | None = None
    noise: str = ""
    reductions: tuple[tuple[str, str], ...] = ()
    max_length: int | None = None
    is_stage: bool = False  # a stage must stay one file, in the runtime of the other stages
    withdrawn: frozenset[str] = frozenset()  # permissions with which the stages go wrong together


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
    """Search for the best form of one model or stage. It goes on from the last call's search, if that fits."""
    if chosen._kind != DIRECTML or chosen.pin or chosen.target:
        raise OxinbError(
            "advise() needs a DirectML provider with no target, and not pinned. To pin, pass allow=('pin',)."
        )
    if chosen.max_length:
        raise OxinbError(f"Pass max_length={chosen.max_length} to advise() itself, and not to its provider.")
    report("Starting the worker", 0)
    (engine,), model = engines_for([chosen]), request.memo.with_detached_weights(model)
    device_id = engine.adapter.device_id if engine.adapter else chosen._device_id
    original = wanted = Candidate(model, replace(chosen, label=""), device_id)
    original._store = request.memo.store_of(model)
    if texts and not texts.stage:
        original._prompt = workload.state, texts.feeds
    if request.outputs and (dropped := output_moves.keep_only(graph_of(model), request.outputs)):
        wanted = original._changed((output_moves.REQUESTED, dropped))
    moves = moves_for(engine, may_change_runtime=not request.is_stage)
    if request.max_length:
        moves = moves_for_decoder(request.max_length) if texts else moves_for_encoder()
    asked = request.keep_dynamic, request.seconds, request.outputs, request.reductions, request.goal
    others = [(graph_of(other).digest, other.provider) for other in texts.others.values()] if texts else []
    key = (
        fingerprint(model, workload),
        engine.host,
        engine.adapter,
        engine.fell_back,
        original.provider,
        asked,
        judge.tolerance,
        judge.metric,
        moves,
        *others,
    )
    # What a function of the user's gives may have changed since the last call.
    resumed = None if judge.metric and judge.metric.function else request.memo.search(key)
    workload = resumed[0].verifier.workload if resumed else with_later_steps(graph_of(wanted), workload)
    with Experiment(wanted, workload, [engine], fallback=False, report=report, explains=False) as experiment:
        if not resumed:
            evaluator = Evaluator(
                experiment,
                original,
                wanted,
                judge,
                request.keep_dynamic,
                request.seconds,
                dict(request.reductions),
                request.goal,
                texts,
            )
            if request.max_length and not texts and evaluator.on_cpu:  # an encoder is timed before it has fixed shapes
                evaluator.on_cpu.timing = None
            resumed = evaluator, Search(evaluator, moves, evaluator.start, request.goal)
        evaluator, search = resumed
        evaluator.attach(experiment, budget)
        try:
            search.run(request.allow - request.withdrawn, budget)
            limit = _bottleneck(evaluator, search, budget)
        finally:
            evaluator.runs.close()
    request.memo.keep(key, evaluator, search)
    return advice_from(evaluator, search, model.name, request.noise, limit, request.withdrawn)


def _bottleneck(evaluator: Evaluator, search: Search, budget: Budget) -> str:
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
            breakdown = evaluator.lab_of(start).directml_profile[1]
            return largest_part(breakdown.parts, breakdown.unfused_ms)
    return ""


def _checked_names(argument: str, given: Collection[str], known: Collection[str]) -> frozenset[str]:
    """Return the names that an argument gives, as one or several. Raises if any is not `known`."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = frozenset(map(str, given if several else [] if given is None else [given]))
    if unknown := sorted(names.difference(known)):
        raise OxinbError(f"{argument} has {quoted(unknown)}; it can have {quoted(known)}.")
    return names
