"""Advice for a pipeline: each stage's own, and then a check of them together."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd

from oxinb.activity import Report, progress, silent
from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.generator_folder import GeneratorPipeline
from oxinb.advice.move import FLOAT16, INT4, INT8
from oxinb.advice.moves.outputs import keep_only
from oxinb.advice.result import Advice
from oxinb.advice.texts import Texts
from oxinb.analyses.compare.compare import compare_in
from oxinb.analyses.compare.result import Comparison
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.precision import Precision
from oxinb.execution.judging.quantised import similarity_metric
from oxinb.execution.stages import Workloads, sized_whole, staged_engines
from oxinb.execution.workload import Workload
from oxinb.model.inputs.state import State
from oxinb.model.model import Model
from oxinb.model.pipeline import Pipeline
from oxinb.placement.stages import joined_placement
from oxinb.runtime.providers import CPU, Provider, ProviderLike, StageProviders
from oxinb.wording import quoted


def for_generating(pipeline: Pipeline, state: State) -> tuple[Pipeline, str]:
    """Drop the outputs that generating never reads, such as attention weights. Returns a sentence about that too."""
    whole = pipeline._joined
    unread = [name for name in whole.outputs if name not in {state.logits, *state.carry.values(), *whole.cache}]
    stages = dict(pipeline.stages)
    for part in whole.parts if state.tokens else ():
        kept = [own for own in part.graph.outputs if part.outputs.get(own) not in unread]
        if kept and (change := keep_only(part.graph, kept)) and change.proto:
            stages[part.name] = stages[part.name]._derive(change.proto, stages[part.name].name)
    if stages == pipeline.stages:
        return pipeline, ""
    text = f"The original and its fixes leave out what generating never reads: {quoted(unread, most=3)}."
    return Pipeline(stages, pipeline.links), text


def advise_stages(
    pipeline: Pipeline,
    workloads: Workloads,
    providers: Mapping[str, Provider],
    judge: Judge,
    seconds: float,
    budget: Budget,
    texts: Texts | None,
    advise_one: Callable[[Model, Workload, Provider, Judge, Budget, Report, Texts | None], Advice],
) -> Advice:
    """Advise on each stage that is for DirectML, and check the pipeline of their best against the original.

    A stage that is asked for on the CPU stays as it is. The metric judges only a stage that gives the whole's outputs.
    """
    stages: dict[str, Advice] = {}
    with progress() as report:
        parts = [part for part in pipeline._joined.parts if providers[part.name]._kind != CPU]
        for done, part in enumerate(parts):
            report(f"Advising on {part.name}", done / len(parts))
            model, is_last = pipeline.stages[part.name], list(part.outputs) == list(pipeline._joined.outputs)
            stage_judge = Judge.of(model, judge.tolerance, judge.metric if is_last else None)
            stage_budget = Budget(budget.left / (len(parts) - done), budget.interrupted)
            stage_texts = None
            if texts and part is pipeline._joined.parts[-1]:  # its texts are written with the best of those before it
                others = {name: Candidate(other, providers[name]) for name, other in pipeline.stages.items()}
                others |= {name: advice.best for name, advice in stages.items()}
                del others[part.name]
                stage_texts = Texts(texts.graph, texts.workload, part.name, others)
            workload, provider = workloads.stages[part.name], providers[part.name]
            stages[part.name] = advise_one(model, workload, provider, stage_judge, stage_budget, silent, stage_texts)
            budget.interrupted = stage_budget.interrupted
        if not stages:
            raise OxinbError("advise() needs a stage on DirectML.")
        bests = {name: advice.best for name, advice in stages.items()}
        best = Pipeline({**pipeline.stages, **bests}, pipeline.links)
        if texts and any(candidate.provider.max_length for candidate in bests.values()):
            models = {name: bests.get(name) or Candidate(stage, providers[name]) for name, stage in best.stages.items()}
            best = GeneratorPipeline(models, pipeline.links, texts.workload.state, texts.feeds)
        best.provider = {**providers, **{name: candidate.provider for name, candidate in bests.items()}}
        carry = workloads.whole.state.carry
        judge = replace(judge, precision=Precision.between(pipeline._joined, best._joined, carry))
        is_quantised = any(candidate._is_quantised for candidate in bests.values())
        if is_quantised and not judge.metric and judge.tolerance is None:
            judge = replace(judge, metric=similarity_metric(best._joined))
        sized, whole = sized_whole(best, workloads.stages), None

        def compared(label: str, provider: ProviderLike | StageProviders) -> Comparison:
            on_cpu, other = staged_engines(pipeline, [CPU, provider])
            engines = [on_cpu.with_options(label="original on cpu"), other.with_options(label=label)]
            with Experiment(workloads.model, workloads.whole, engines, True, report, {label: sized}) as experiment:
                return replace(compare_in(experiment, judge, seconds), placement=None)

        try:
            whole = compared("best", best.provider)
            if whole.passed is None and any(candidate._is_rounded for candidate in bests.values()):
                # Without DirectML there is no verdict, but the CPU still shows whether the stages' errors add up.
                whole = on_cpu if (on_cpu := compared("best on cpu", CPU)).passed is False else whole
        except KeyboardInterrupt:
            budget.interrupted = True
    before, after = (
        {name: placed for name, advice in stages.items() if (placed := getattr(advice, which))}
        for which in ("before", "after")
    )
    step = next((advice.after for advice in stages.values() if advice.best.provider.max_length), None)
    table = pd.concat([advice.table.assign(stage=name) for name, advice in stages.items()], ignore_index=True)
    return replace(
        next(iter(stages.values())),
        model=pipeline.name,
        table=table[["stage", *table.columns[:-1]]],
        inputs=workloads.whole.first.table,
        before=joined_placement(pipeline, before) if before else None,
        after=step or (joined_placement(pipeline, after) if after else None),
        stages=stages,
        whole=whole,
        untried=tuple(f"{name}: {work}" for name, advice in stages.items() for work in advice.untried),
        _interrupted=budget.interrupted,
        _candidates={},
        _pipeline=pipeline if whole and whole.passed is False else best,
    )


def with_enough_bits(advise_without: Callable[[frozenset[str]], Advice]) -> Advice:
    """Advise, and withdraw the coarsest rounding for as long as the stages go wrong together: their errors add up."""
    first = advice = advise_without(withdrawn := frozenset[str]())
    while advice.whole and advice.whole.passed is False:
        used = {name for stage in advice.stages.values() for name in stage._models[stage._best.candidate]._permissions}
        if not (coarsest := [name for name in (INT4, INT8, FLOAT16) if name in used - withdrawn][:1]):
            return first  # rounding is not the cause
        advice = advise_without(withdrawn := withdrawn.union(coarsest))
    return advice
