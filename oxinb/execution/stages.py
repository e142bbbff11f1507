"""A pipeline's workloads and engines: those of each stage, and those of the whole."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.prompts import MASK, only_later, unread_feeds
from oxinb.execution.workload import Workload
from oxinb.graph.staged import FIRST, LATER, Part, StagedGraph
from oxinb.model.inputs.given import Feeds, Given, Own, each_source
from oxinb.model.inputs.request import InputRow, Inputs, ShapeSource, with_all_cuts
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
    """Each stage is fed what those before it give on the CPU. `model` is the whole, with its stages' sizes."""

    model: Model
    whole: Workload
    stages: dict[str, Workload]


@dataclass(frozen=True)
class _Set:
    """One set of inputs on its way through the stages."""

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
    whole = pipeline._joined
    if pipeline._unsplit:  # inputs that are made up must fit each other across the stages
        plan = Workload.of(pipeline._unsplit, given, shapes, seed, trials, steps, carry)
        given, shapes = [{name: each.feeds[name] for name in whole.inputs} for each in plan.sets], None
    else:
        plan = Workload.planned(whole, steps, carry)
    sizes, taken = by_stage(whole, shapes, dimensions=True), {name for p in whole.parts for name in p.inputs.values()}
    sources = (by_stage(whole, each) for each in each_source(whole, given))
    sets = [_Set({stage: Spilled(values) for stage, values in each.items()}, {}, {}) for each in sources]
    for part in whole.parts:
        model, before, sets = pipeline.stages[part.name], sets, []
        wanted = {own: name for own, name in part.outputs.items() if name in taken or part.when == FIRST}
        try:
            with ExitStack() as stack:
                session = stack.enter_context(WorkerSession(Engine.cpu(local_host()), part.graph)) if wanted else None
                for number, each in enumerate(before):
                    linked = {own: each.linked[name] for own, name in part.inputs.items() if name in each.linked}
                    masks = [fed.feeds[MASK] for fed in each.fed.values() if MASK in fed.feeds]
                    shared = {name: masks[0] for name in [f"encoder_{MASK}"] if masks and name in part.inputs}
                    own = Own(
                        {**shared, **each.given[part.name], **linked},
                        {name: f"'{part.inputs[name]}' on the CPU" for name in linked},
                    )
                    if part.when == FIRST and not sizes[part.name]:
                        own = _with_start_tokens(part, own)
                    elif part.when == LATER:
                        own, sizes[part.name] = _second_call(whole, part, each), {}
                    for fed in Workload.of(
                        model, own, sizes[part.name], seed + number, 1 if before[1:] else trials
                    ).sets:
                        outputs = session.run(fed.feeds)[0] if session else {}
                        made = {name: outputs[own] for own, name in wanted.items()}
                        kept = {**each.fed, part.name: fed.spilled() if sets else fed}
                        sets.append(_Set(each.given, kept, Spilled({**each.linked, **made})))
        except OxinbError as error:
            raise (RuntimeFailure if isinstance(error, RuntimeFailure) else OxinbError)(
                f"Stage '{part.name}': {error}"
            ) from error
    stages = {part.name: _of_stage(part, [each.fed[part.name] for each in sets], plan) for part in whole.parts}
    if not plan.sets:
        others = (_of_whole(pipeline, each).spilled() for each in sets[1:])
        plan = replace(plan, sets=with_all_cuts([_of_whole(pipeline, sets[0]), *others]))
    return Workloads(sized_whole(pipeline, stages), plan, stages)


def _with_start_tokens(part: Part, own: Own) -> Own:
    """The first of a pair of decoders has no cache, so by itself it is not known for a language model."""
    name = token_input(part.graph.inputs)
    if name in own or not (tokens := start_tokens(part.graph)):
        return own
    batch = next((len(each) for each in own.values() if np.ndim(each) > 1), 1)
    how = {**own.how, name: f"{tokens} (the start tokens of its configs)"}
    return Own({**own, name: [tokens] * batch}, how, own.cuts)


def _second_call(whole: StagedGraph, part: Part, done: _Set) -> Own:
    """What the later of a pair of decoders is fed, once the first has read the prompt."""
    if given := only_later(whole, part).keys() & done.given[part.name].keys():
        raise OxinbError(
            f"A pair of decoders fills {quoted(sorted(given), most=2)} itself. To give it, use this stage alone."
        )
    carrier, feeds = carrier_of(state := state_of(whole)), _feeds_so_far(whole, done)
    feeds = unread_feeds(whole, feeds) | feeds
    token = carrier.with_token(feeds, carrier.last_scores(done.linked).argmax(-1)) if state.tokens else {}
    feeds = carrier.next_feeds(feeds, done.linked, token)
    own = {name: feeds[link] if link in feeds else done.linked[link] for name, link in part.inputs.items()}
    return Own(own, dict.fromkeys(own, "as in the step after the prompt, on the CPU"))


def _feeds_so_far(whole: StagedGraph, done: _Set) -> Feeds:
    parts = (part for part in whole.parts if part.name in done.fed and part.when != LATER)
    return {part.inputs[name]: value for part in parts for name, value in done.fed[part.name].feeds.items()}


def sized_whole(pipeline: Pipeline, stages: Mapping[str, Workload]) -> Model:
    """The whole, in which a provider that pins finds each stage's sizes."""
    graph = pipeline._joined.with_parts(lambda p: replace(p, graph=p.graph.with_shapes(stages[p.name].first.shapes)))
    return Model(pipeline.name, graph, files=pipeline._whole._files)


def _of_stage(part: Part, sets: list[Inputs], whole: Workload) -> Workload:
    outputs, carry = {name: own for own, name in part.outputs.items()}, whole.state.carry
    own = {own: outputs[carry[name]] for own, name in part.inputs.items() if carry.get(name) in outputs}
    return replace(whole, sets=sets, state=state_of(part.graph, own), steps=whole.steps if own else 1)


def _of_whole(pipeline: Pipeline, each: _Set) -> Inputs:
    whole, free = pipeline._joined, pipeline._joined.inputs
    parts = [part for part in whole.parts if part.when != LATER]
    rows = [(p.inputs[row.name], row, each.fed[p.name]) for p in parts for row in each.fed[p.name].rows]
    feeds = {name: value for name, value in _feeds_so_far(whole, each).items() if name in free}
    cuts = {name: fed.cuts.get(row.name, ()) for name, row, fed in rows}
    own_rows = tuple(replace(row, name=name) for name, row, _ in rows if name in free)
    for name, value in unread_feeds(whole, feeds).items():
        feeds[name] = value
        own_rows += (InputRow(name, free[name].name, str([*value.shape]), ShapeSource.OXINB, "unread until step 1"),)
    return Inputs(feeds, own_rows, Sizes({}, frozenset()), cuts=cuts)


def staged_engines(
    pipeline: Pipeline, providers: ProviderLike | StageProviders | Sequence[ProviderLike | StageProviders]
) -> list[Engine]:
    """One for each way to run the whole. Each has its stages' own, and falls back if one of those does."""
    given = [providers] if isinstance(providers, str | Provider | Mapping) else list(providers)
    plans = [stage_providers(pipeline.stages, each) for each in given]
    named = (
        Provider(CPU, label=", ".join(f"{stage}: {one.label}" for stage, one in plan.items()))
        if isinstance(each, Mapping)
        else each
        for each, plan in zip(given, plans, strict=True)
    )
    labels, distinct = labelled(list(named)), list(dict.fromkeys(one for plan in plans for one in plan.values()))
    bound = dict(zip(distinct, engines_for(distinct), strict=True))
    engines = []
    for whole, plan in zip(labels, plans, strict=True):
        stages = {stage: bound[one] for stage, one in plan.items()}
        leading = max(
            stages.values(), key=lambda each: (bool(each.fell_back), each.runs_on != CPU, each.provider.runtime)
        )
        engines.append(replace(leading.with_options(label=whole.label), stages=_in_one_worker(stages, leading)))
    return engines


def _in_one_worker(stages: dict[str, Engine], leading: Engine) -> dict[str, Engine]:
    """The CPU's stages join the others, whichever runtime those are in."""
    follow = {name for name, each in stages.items() if each.provider._kind == CPU and each.provider.runtime == DEFAULT}
    if not leading.fell_back and any(stages[name].host is not leading.host for name in stages.keys() - follow):
        labels = quoted(dict.fromkeys(each.provider.label for name, each in stages.items() if name not in follow))
        raise OxinbError(f"A pipeline's stages run in one runtime, so they cannot be on {labels}.")
    return {name: replace(each, host=leading.host) if name in follow else each for name, each in stages.items()}
