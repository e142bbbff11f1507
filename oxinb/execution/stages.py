"""Builds a pipeline's workloads and engines: those of each stage, and those of the whole."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.prompts import encoder_mask, later_only_inputs, placeholder_feeds
from oxinb.execution.steps import later_steps
from oxinb.execution.workload import Workload, is_same
from oxinb.graph.staged import FIRST, LATER, Part, StagedGraph
from oxinb.model.inputs.given import Feeds, Given, Own, each_source
from oxinb.model.inputs.request import InputRow, Inputs, ShapeSource
from oxinb.model.inputs.sizes import Shapes, Sizes
from oxinb.model.inputs.state import Carry, state_of, token_input
from oxinb.model.io.companions import start_tokens
from oxinb.model.links import by_stage
from oxinb.model.model import Model
from oxinb.model.pipeline import Pipeline
from oxinb.model.spill import Spilled
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, DEFAULT, Provider, ProviderLike, StageProviders, labelled, stage_providers
from oxinb.runtime.session import WorkerSession, carrier_of
from oxinb.wording import quoted


@dataclass(frozen=True)
class Workloads:
    """The workloads of a pipeline as a whole and of its stages. `model` is the whole, with its stages' sizes."""

    model: Model
    whole: Workload
    stages: dict[str, Workload]


@dataclass(frozen=True)
class _Progress:
    """One set of inputs on its way through the stages.

    given, fed: by stage, what the user gave it, and all that it was fed.
    linked: the outputs so far, by their names in the whole.
    """

    given: Mapping[str, Mapping[str, Any]]
    fed: Mapping[str, Inputs]
    linked: Mapping[str, Any]


def workloads_of(
    pipeline: Pipeline,
    given: Given,
    shapes: Shapes | None,
    seed: int = 0,
    trials: int = 1,
    steps: int | None = None,
    carry: Carry = None,
) -> Workloads:
    """Build a pipeline's workloads. Each stage is fed what those before it give on the CPU."""
    whole = pipeline._joined
    if pipeline._unsplit:  # inputs that are made up must fit each other across the stages
        plan = Workload.of(pipeline._unsplit, given, shapes, seed, trials, steps, carry)
        given, shapes = [{name: fed.feeds[name] for name in whole.inputs} for fed in plan.sets], None
    else:
        plan = Workload.planned(whole, steps, carry)
    sets = _through_stages(pipeline, given, shapes, seed, trials)
    if not plan.sets:
        others = (_whole_inputs(pipeline, done).spilled() for done in sets[1:])
        plan = plan.with_sets([_whole_inputs(pipeline, sets[0]), *others], steps)
    later = _through_stages(pipeline, feeds, None, seed, 1) if (feeds := _later_feeds(whole, plan)) else []
    stages = {part.name: _stage_workload(part, sets, later, plan) for part in whole.parts}
    return Workloads(sized_whole(pipeline, stages), plan, stages)


def _later_feeds(whole: StagedGraph, plan: Workload) -> list[Spilled]:
    """Return a stream's feeds in each step after the first. What a stage gets there depends on the others' state."""
    later: list[Spilled] = []
    if plan.steps > 1 and not (plan.state.tokens or whole.cache):
        with suppress(OxinbError):
            later += (Spilled.of(step.feeds) for step in later_steps(whole, plan))
    return later


def _through_stages(pipeline: Pipeline, given: Given, shapes: Shapes | None, seed: int, trials: int) -> list[_Progress]:
    """Take each set of inputs through the stages on the CPU, and make up what a stage lacks."""
    whole = pipeline._joined
    sizes, taken = by_stage(whole, shapes, dimensions=True), {name for p in whole.parts for name in p.inputs.values()}
    sources = (by_stage(whole, source) for source in each_source(whole, given))
    sets = [_Progress({stage: Spilled(values) for stage, values in source.items()}, {}, {}) for source in sources]
    for part in whole.parts:
        model, before, sets = pipeline.stages[part.name], sets, []
        wanted = {own: name for own, name in part.outputs.items() if name in taken or part.when == FIRST}
        try:
            with ExitStack() as stack:
                session = stack.enter_context(WorkerSession(Engine.cpu(local_host()), part.graph)) if wanted else None
                for number, done in enumerate(before):
                    linked = {own: done.linked[name] for own, name in part.inputs.items() if name in done.linked}
                    shared = encoder_mask(part, (fed.feeds for fed in done.fed.values()))
                    own = Own(
                        {**shared, **done.given[part.name], **linked},
                        {name: f"'{part.inputs[name]}' on the CPU" for name in linked},
                    )
                    if part.when == FIRST and not sizes[part.name]:
                        own = _with_start_tokens(part, own)
                    elif part.when == LATER:
                        own, sizes[part.name] = _second_call_inputs(whole, part, done), {}
                    own_trials = trials if len(before) == 1 else 1
                    for fed in Workload.of(model, own, sizes[part.name], seed + number, own_trials).sets:
                        outputs = session.run(fed.feeds)[0] if session else {}
                        made = {name: outputs[own] for own, name in wanted.items()}
                        kept = {**done.fed, part.name: fed.spilled() if sets else fed}
                        sets.append(_Progress(done.given, kept, Spilled({**done.linked, **made})))
        except OxinbError as error:
            kind = RuntimeFailure if isinstance(error, RuntimeFailure) else OxinbError
            raise kind(f"Stage '{part.name}': {error}") from error
    return sets


def _with_start_tokens(part: Part, own: Own) -> Own:
    """Add the start tokens for the first of a pair of decoders.

    It has no cache, so by itself it is not recognised as a language model.
    """
    name = token_input(part.graph.inputs)
    if name in own or not (tokens := start_tokens(part.graph)):
        return own
    batch = next((len(value) for value in own.values() if np.ndim(value) > 1), 1)
    how = {**own.how, name: f"{tokens} (the start tokens of its configs)"}
    return Own({**own, name: [tokens] * batch}, how, own.cuts)


def _second_call_inputs(whole: StagedGraph, part: Part, done: _Progress) -> Own:
    """Return what the later of a pair of decoders is fed, once the first has read the prompt."""
    if given := later_only_inputs(whole, part).keys() & done.given[part.name].keys():
        raise OxinbError(
            f"A pair of decoders fills {quoted(sorted(given), most=2)} itself. To give it, use this stage alone."
        )
    carrier, feeds = carrier_of(state := state_of(whole)), _feeds_so_far(whole, done)
    feeds = placeholder_feeds(whole, feeds) | feeds
    token = carrier.with_token(feeds, carrier.last_scores(done.linked).argmax(-1)) if state.tokens else {}
    feeds = carrier.next_feeds(feeds, done.linked, token)
    own = {name: feeds[link] if link in feeds else done.linked[link] for name, link in part.inputs.items()}
    return Own(own, dict.fromkeys(own, "as in the step after the prompt, on the CPU"))


def _feeds_so_far(whole: StagedGraph, done: _Progress) -> Feeds:
    """Collect the feeds of the stages that have run, by their names in the whole."""
    parts = (part for part in whole.parts if part.name in done.fed and part.when != LATER)
    return {part.inputs[name]: value for part in parts for name, value in done.fed[part.name].feeds.items()}


def sized_whole(pipeline: Pipeline, stages: Mapping[str, Workload]) -> Model:
    """Return the pipeline as one model, in which a provider that pins finds each stage's sizes."""
    graph = pipeline._joined.with_parts(lambda p: replace(p, graph=p.graph.with_shapes(stages[p.name].first.shapes)))
    return Model(pipeline.name, graph, files=pipeline._whole._files)


def _stage_workload(part: Part, alone: list[_Progress], later: list[_Progress], whole: Workload) -> Workload:
    """Build a stage's workload, with the part of the whole's state that stays inside it.

    The whole is judged on each set `alone`, and in the `later` steps. Where those differ for the stage, it gets both.
    """
    outputs, carry = {name: own for own, name in part.outputs.items()}, whole.state.carry
    own = {own: outputs[carry[name]] for own, name in part.inputs.items() if carry.get(name) in outputs}
    sets = [done.fed[part.name] for done in alone]
    displaced = []
    for number, step in enumerate((done.fed[part.name] for done in later), 1):
        if number == len(sets):
            sets.append(step)
        elif not _are_equal(sets[number].feeds, step.feeds, but=own):
            displaced.append(sets[number])
            sets[number] = step
    sets += displaced
    if not own:  # without state, sets that differ only in what is made up for a later stage are the same to this one
        sets = [sets[0], *(fed for before, fed in pairwise(sets) if not _are_equal(before.feeds, fed.feeds))]
    return replace(whole, sets=sets, state=state_of(part.graph, own), steps=whole.steps if own else 1)


def _are_equal(first: Feeds, second: Feeds, but: Collection[str] = ()) -> bool:
    return first.keys() == second.keys() and all(name in but or is_same(first[name], second[name]) for name in first)


def _whole_inputs(pipeline: Pipeline, done: _Progress) -> Inputs:
    """Join the stages' inputs into those of the whole pipeline."""
    whole, free = pipeline._joined, pipeline._joined.inputs
    parts = [part for part in whole.parts if part.when != LATER]
    rows = [(p.inputs[row.name], row, done.fed[p.name]) for p in parts for row in done.fed[p.name].rows]
    feeds = {name: value for name, value in _feeds_so_far(whole, done).items() if name in free}
    cuts = {name: fed.cuts.get(row.name, ()) for name, row, fed in rows}
    own_rows = tuple(replace(row, name=name) for name, row, _ in rows if name in free)
    for name, value in placeholder_feeds(whole, feeds).items():
        feeds[name] = value
        own_rows += (InputRow(name, free[name].name, str([*value.shape]), ShapeSource.OXINB, "unread until step 1"),)
    return Inputs(feeds, own_rows, Sizes({}, frozenset()), cuts=cuts)


def staged_engines(
    pipeline: Pipeline, providers: ProviderLike | StageProviders | Sequence[ProviderLike | StageProviders]
) -> list[Engine]:
    """Build an engine for each way to run the whole. It holds its stages' engines, and falls back if one does."""
    given = [providers] if isinstance(providers, str | Provider | Mapping) else list(providers)
    plans = [stage_providers(pipeline.stages, provider) for provider in given]
    named = (
        Provider(CPU, label=", ".join(f"{stage}: {one.label}" for stage, one in plan.items()))
        if isinstance(provider, Mapping)
        else provider
        for provider, plan in zip(given, plans, strict=True)
    )
    labels, distinct = labelled(list(named)), list(dict.fromkeys(one for plan in plans for one in plan.values()))
    bound = dict(zip(distinct, engines_for(distinct), strict=True))
    engines = []
    for whole, plan in zip(labels, plans, strict=True):
        stages = {stage: bound[one] for stage, one in plan.items()}
        leading = max(
            stages.values(), key=lambda engine: (bool(engine.fell_back), engine.runs_on != CPU, engine.provider.runtime)
        )
        engines.append(replace(leading.with_options(label=whole.label), stages=_in_one_worker(stages, leading)))
    return engines


def _in_one_worker(stages: dict[str, Engine], leading: Engine) -> dict[str, Engine]:
    """Move the CPU's stages into the `leading` engine's worker. Raises if others are in different runtimes."""
    follow = {
        name for name, engine in stages.items() if engine.provider._kind == CPU and engine.provider.runtime == DEFAULT
    }
    if not leading.fell_back and any(stages[name].host is not leading.host for name in stages.keys() - follow):
        labels = quoted(dict.fromkeys(engine.provider.label for name, engine in stages.items() if name not in follow))
        raise OxinbError(f"A pipeline's stages run in one runtime, so they cannot be on {labels}.")
    return {name: replace(engine, host=leading.host) if name in follow else engine for name, engine in stages.items()}
