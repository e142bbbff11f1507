"""The public Session."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeVar, cast

import numpy as np

from oxinb.arguments import whole_number
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.execution.fixed_session import FixedSession, max_length_of, pins
from oxinb.execution.generation import Generation, check_cache_works, check_prompt, generate_in, steps_and_positions
from oxinb.execution.prompts import first_feeds, later_only_inputs, placeholder_feeds, position_limit
from oxinb.execution.runner import Runner
from oxinb.execution.runners import Runners
from oxinb.execution.stages import staged_engines, workloads_of
from oxinb.execution.workload import Workload, is_same, working_guess
from oxinb.graph.staged import LATER, graphs_in
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds, Given, each_set, each_source
from oxinb.model.inputs.lengths import check_lengths
from oxinb.model.inputs.one_buffer import shared_cache
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry, State, state_of
from oxinb.model.io import companions
from oxinb.model.links import by_stage
from oxinb.model.loading import load
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import PathLike
from oxinb.runtime.providers import DIRECTML, MOST_POSITIONS, ProviderLike, StageProviders, labelled
from oxinb.runtime.session import Outputs, WorkerSession, carrier_of
from oxinb.wording import quoted

_Set = TypeVar("_Set")


class Session:
    """Runs a model in the worker process. Where the provider is absent or refuses the model, the CPU runs it,
    with one warning, and `ran_on` says so; `fallback=False` raises instead.

    `shapes` gives the sizes for a provider that pins them, and for `run()` without inputs.
    `target` runs another backend's routing on ONNX Runtime's kernels, as `routing` then says.
    A Pipeline takes one provider, or a dict of one for each stage.

    `carry` is {input: the output that feeds it}, or True for the state that oxinb recognises. It starts as zeros or
    empty, and stays on the device between runs, so `run` neither needs nor returns it. Masks and positions follow by
    themselves. With `on_device=False` the state is copied through plain calls, and returned too.

    A provider with `max_length` or `pin` gives a language model a cache of fixed length, in `generate` and where it
    is carried on the device. `run` then returns only the logits, and only those of the last position.
    """

    def __init__(
        self,
        model: ModelLike | Pipeline,
        provider: ProviderLike | StageProviders = DIRECTML,
        *,
        fallback: bool = True,
        shapes: Shapes | None = None,
        target: PathLike | None = None,
        carry: Carry = None,
        on_device: bool = True,
    ) -> None:
        self._shapes, pinned = shapes, dict[str, Shape]()
        if isinstance(model := load(model), Pipeline):
            if target is not None:
                raise OxinbError("A target's routing is for one model, not for a pipeline.")
            (engine,) = staged_engines(model, [provider])
            by_stage(model._joined, shapes, dimensions=True)
            self._subject: Model | Pipeline = model
            self._model = workloads_of(model, None, shapes).model if pins(engine) else model._whole
        else:
            self._subject = self._model = model
            (chosen,) = labelled([provider])
            request = InputRequest(graph_of(self._model), {}, shapes)
            pinned = request.sizes(working_guess(request) if chosen.pin else None).shapes
            (engine,) = engines_for([chosen if target is None else replace(chosen, target=target)])
        unsplit = model._unsplit if isinstance(model, Pipeline) else None
        self._graph = graph_of(unsplit or self._model)
        self._state = Workload.planned(self._graph, None, carry or False).state
        self._kept_on_device = list(self._state.carry.values()) if on_device else []
        self._shares_buffer = bool(self._state.carry) and any(map(shared_cache, graphs_in(self._graph)))
        self._last_call: tuple[Feeds, Outputs] | None = None
        self._later_tokens: list[int] = []  # the tokens since the prompt, with a fixed cache
        self._length, self._limit = 0, position_limit(self._graph, self._state)
        self._closed = self._warned = False
        self._runners = Runners(engine, graph_of(self._model), pinned, fallback=fallback)
        if not max_length_of(engine):
            self._runner()
        elif self._takes_only_tokens():  # the sizes of a sound or a picture are known only with the first one
            state = self._language_state
            self._runners.for_steps(state, first_feeds(self._graph, state, {}, made_up=True), 1)
        self._warn_once()

    @property
    def ran_on(self) -> str:
        """The provider that really does the work: "cpu", "directml" or another."""
        return self._runners.engine.runs_on

    @property
    def fallback_cause(self) -> str | None:
        """Why the CPU stands in for the provider that was asked for, if it does."""
        return self._runners.engine.fell_back

    @property
    def routing(self) -> str | None:
        """What runs where, if a target's routing is being run."""
        return self._runners.routing or None

    def run(self, inputs: Given = None) -> dict[str, Any]:
        """Run the model, and return its outputs by name. Without `inputs`, seeded ones are made up."""
        self._check_open()
        feeds, graph = self._made_up_feeds() if inputs is None else self._given_feeds(inputs), graph_of(self._model)
        state, filled = self._state, self._state.filled
        if not state.carry:
            feeds = placeholder_feeds(graph, feeds) | feeds
        # A language model's other inputs, such as an encoder's, are those of its first call.
        required = [name for name, declared in graph.inputs.items() if declared.kind != "optional"]
        needed = [state.tokens] if state.tokens else required
        if missing := [name for name in needed if name not in feeds and name not in filled]:
            raise OxinbError(f"The model also needs the input {quoted(missing)}.")
        if inputs is None:
            feeds = {name: value for name, value in feeds.items() if name not in filled}
        length = self._length + (feeds[state.tokens].shape[-1] if state.tokens else 0)
        # With positions of the user's own, the text's length says nothing.
        if self._limit and length > self._limit and feeds.keys().isdisjoint(state.positions):
            raise OxinbError(f"The text would have {length:,} tokens, and the model has {self._limit:,} positions.")
        outputs = self._step(feeds) if state.carry else self._runner().run(feeds)[0]
        self._length = length
        self._warn_once()
        return outputs

    def generate(self, prompt: Given = None, max_tokens: int = 64) -> Generation:
        """Let a language model write, always taking its best token, up to an end token or `max_tokens`.

        prompt: text, token ids, chat messages, a text or sound file, or a dict of inputs. An encoder gets it, if there
        is one, and the decoder then begins with its start tokens. It forgets the state that `run` has carried.
        """
        self._check_open()
        graph, state = self._graph, self._language_state
        max_tokens = whole_number("max_tokens", max_tokens, MOST_POSITIONS)
        given, start = self._given_feeds(prompt, only_one=True), list[int]()
        if state.tokens not in given and (start := companions.start_tokens(graph)):
            given[state.tokens] = np.array([start], graph.inputs[state.tokens].name)
        feeds = first_feeds(graph, state, given)
        check_prompt(graph, state, feeds)
        self.reset()
        most, limit = steps_and_positions(graph, state, feeds) or (max_tokens, 0)
        most = min(most + len(start[1:]), max_tokens)

        def written(session: WorkerSession) -> Generation:
            check_cache_works(session, graph)
            return generate_in(session, graph, state, feeds, most, start[1:])

        found = most and self._runners.for_steps(state, feeds, max(most - len(start[1:]), 1)).call(written)
        self._warn_once()
        if not found or (most < max_tokens and not found.ended):
            raise OxinbError(f"The model has {limit:,} positions, so this prompt leaves room for {most:,} tokens.")
        return found

    def reset(self) -> None:
        """Forget the state that is carried, as for a new prompt or recording."""
        self._last_call, self._later_tokens, self._length = None, [], 0

    def close(self) -> None:
        """Free the session's memory now. Otherwise that happens some time after the object is dropped."""
        self._closed = True
        self._runners.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        engine = self._runners.engine
        where = f"{self.ran_on} ({engine.adapter.name})" if engine.adapter else self.ran_on
        text = f"Session of '{self._model.name}' on {where}"
        if engine.fell_back:
            return f"{text}, fell back: {engine.fell_back}"
        return f"{text}. {self.routing}" if self.routing else text

    def _runner(self) -> Runner:
        return self._runners.plain()

    @cached_property
    def _language_state(self) -> State:
        """The state of the model as a language model. Raises if it is not one."""
        if not (state := self._state if self._state.tokens else state_of(self._graph)).tokens:
            raise OxinbError(
                "To generate, a model must take tokens and a cache, and give logits and the cache. "
                f"This one takes {quoted(self._graph.inputs)}, and gives {quoted(self._graph.outputs)}."
            )
        return state

    def _takes_only_tokens(self) -> bool:
        """Whether every input of floats is part of the language model's state."""
        filled = self._language_state.filled
        return all("float" not in declared.name or name in filled for name, declared in self._graph.inputs.items())

    def _check_open(self) -> None:
        if self._closed:
            raise OxinbError("This session is closed. Make a new one.")

    def _made_up_feeds(self) -> Feeds:
        if isinstance(self._subject, Pipeline):
            return workloads_of(self._subject, None, self._shapes).whole.first.feeds
        request = InputRequest(graph_of(self._model), {}, self._shapes)
        return request.make(0, working_guess(request)).feeds

    def _given_feeds(self, inputs: Given, *, only_one: bool = False) -> Feeds:
        """Return the first of the user's sets of inputs as feeds. With `only_one`, a second set is an error."""

        def first(sets: Iterator[_Set]) -> _Set:
            found, *more = islice(sets, 2 if only_one else 1)
            if more:
                raise OxinbError("generate() takes one prompt, and was given several. Call it for each.")
            return found

        if isinstance(self._subject, Pipeline):
            whole = self._subject._joined
            given = by_stage(whole, first(each_source(whole, inputs)))
            shapes = by_stage(whole, self._shapes, dimensions=True)
            for part in whole.parts:
                if part.when == LATER:  # the first decoder checks the inputs that they share
                    own_names = later_only_inputs(whole, part)
                    given[part.name] = {name: value for name, value in given[part.name].items() if name in own_names}
            found = [(p.inputs, first(each_set(p.graph, given[p.name], shapes[p.name]))) for p in whole.parts]
        else:
            found = [({}, first(each_set(graph_of(self._model), inputs, self._shapes)))]
        for cut in (cut for _, own in found for cuts in own.cuts.values() for cut in cuts):
            warnings.warn(f"{cut}.", OxinbWarning, stacklevel=3)
        return {names.get(name, name): value for names, own in found for name, value in own.items()}

    def _step(self, given: Feeds) -> Outputs:
        """Run one step of a model whose state is carried, and remember it for the next."""
        state, (before, earlier) = self._state, self._last_call or ({}, {})
        # By value, and as copies: a caller may fill the same buffer again.
        own = {
            name: before[name] if is_same(before.get(name), value) else copy.copy(value)
            for name, value in given.items()
        }
        if self._last_call and self._runners.is_fixed:
            return self._fixed_step(before, own[state.tokens])
        if self._last_call:
            feeds = carrier_of(state).next_feeds(before, earlier, own)
            feeds = {n: value for n, value in feeds.items() if state.tokens or n in own or n in state.filled}
            check_lengths(graph_of(self._model), feeds)
            self._check_one_token(feeds)
        elif state.tokens:
            feeds = first_feeds(self._graph, state, own)
            if self._kept_on_device and isinstance(self._runners.for_steps(state, feeds, 1).session, FixedSession):
                return self._fixed_step(feeds, np.empty((1, 0), int))
        else:
            feeds = InputRequest(graph_of(self._model), own, None).make(0).feeds
            feeds |= {name: np.zeros_like(feeds[name]) for name in state.carry.keys() - own.keys()}
        # A stage with the same inputs is not run again, so its earlier outputs stand.
        outputs = earlier | self._runner().run(feeds, self._kept_on_device)[0]
        self._last_call = feeds, outputs
        return {name: copy.copy(value) for name, value in outputs.items() if name not in self._kept_on_device}

    def _fixed_step(self, first: Feeds, ids: Any) -> Outputs:
        """Add `ids` to the text that began with the `first` call, and return the logits from the fixed cache."""
        if ids.size != ids.shape[-1]:
            raise OxinbError(f"A cache of fixed length holds one text, and '{self._state.tokens}' is {ids.shape}.")
        state, later = self._state, [*self._later_tokens, *ids.ravel().tolist()]
        runner, declared = self._runners.for_steps(state, first, len(later) + 1), self._graph.outputs[state.logits]
        scores = runner.call(lambda session: cast(FixedSession, session).scores_after(state, first, later))
        self._last_call, self._later_tokens = (first, {}), later
        return {state.logits: np.array(scores, declared.name, ndmin=len(declared.dims) if declared.dims else 3)}

    def _check_one_token(self, feeds: Feeds) -> None:
        if self.ran_on == DIRECTML and self._shares_buffer and carrier_of(self._state).length(feeds) > 1:
            raise OxinbError(
                "After the prompt, DirectML's GroupQueryAttention takes one token a call. "
                "Feed them one by one, or reset() and feed the whole text."
            )

    def _warn_once(self) -> None:
        if self.fallback_cause and not self._warned:
            self._warned = True
            warnings.warn(f"Running on the CPU instead. {self.fallback_cause}", OxinbWarning, stacklevel=3)
