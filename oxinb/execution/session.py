"""The public Session."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.execution.runner import Runner
from oxinb.execution.stages import staged_engines, workloads_of
from oxinb.execution.workload import Workload, is_same, working_guess
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds, Given, first_set, sources_in
from oxinb.model.inputs.lengths import check_lengths
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry
from oxinb.model.links import by_stage
from oxinb.model.model import Model, ModelLike, graph_of, load
from oxinb.model.pipeline import Pipeline
from oxinb.paths import PathLike
from oxinb.runtime.providers import DIRECTML, ProviderLike, StageProviders, labelled
from oxinb.runtime.session import Outputs
from oxinb.wording import quoted


class Session:
    """Runs a model in the worker process. Where the provider is absent or refuses the model, the CPU runs it,
    with one warning, and `ran_on` says so; `fallback=False` raises instead.

    `shapes` gives the sizes for a provider that pins them, and for `run()` without inputs.
    `target` runs another backend's routing on ONNX Runtime's kernels, as `routing` then says.
    A Pipeline takes one provider, or a dict of one for each stage.

    `carry` is {input: the output that feeds it}, or True for the state that oxinb recognises. It starts as zeros or
    empty, and stays on the device between runs, so `run` neither needs nor returns it. Masks and positions follow by
    themselves. With `on_device=False` the state is copied through plain calls, and returned too.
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
        if isinstance(model, Pipeline):
            if target is not None:
                raise OxinbError("A target's routing is for one model, not for a pipeline.")
            (engine,) = staged_engines(model, [provider])
            by_stage(model._joined, shapes, dimensions=True)
            pins = any(each.provider.pin for each in engine.stages.values())
            self._subject: Model | Pipeline = model
            self._model = workloads_of(model, None, shapes).model if pins else model._whole
        else:
            self._subject = self._model = load(model)
            (chosen,) = labelled([provider])
            request = InputRequest(graph_of(self._model), {}, shapes)
            pinned = request.sizes(working_guess(request) if chosen.pin else None).shapes
            (engine,) = engines_for([chosen if target is None else replace(chosen, target=target)])
        unsplit = model._unsplit if isinstance(model, Pipeline) else None
        self._state = Workload.planned(graph_of(unsplit or self._model), None, carry or False).state
        self._kept = list(self._state.carry.values()) * bool(on_device)
        self._last: tuple[Feeds, Outputs] | None = None
        self._runner = Runner(engine, graph_of(self._model), pinned, fallback=fallback, as_is=True)
        self._closed = self._warned = False
        self._warn_once()

    @property
    def ran_on(self) -> str:
        """The provider that really does the work: "cpu", "directml" or another."""
        return self._runner.engine.runs_on

    @property
    def fallback_cause(self) -> str | None:
        """Why the CPU stands in for the provider that was asked for, if it does."""
        return self._runner.engine.fell_back

    @property
    def routing(self) -> str | None:
        """What runs where, if a target's routing is being run."""
        return self._runner.session.routing or None

    def run(self, inputs: Given = None) -> dict[str, Any]:
        """The outputs by name. Without `inputs`, seeded ones are made up."""
        if self._closed:
            raise OxinbError("This session is closed. Make a new one.")
        feeds, graph = self._made_up() if inputs is None else self._given(inputs), graph_of(self._model)
        state, filled = self._state, self._state.filled
        if missing := [n for n, each in graph.inputs.items() if n not in {*feeds, *filled} and each.kind != "optional"]:
            raise OxinbError(f"The model also needs the input {quoted(missing)}.")
        if inputs is None:
            feeds = {name: value for name, value in feeds.items() if name not in filled}
        outputs = self._step(feeds) if state.carry else self._runner.run(feeds)[0]
        self._warn_once()
        return outputs

    def reset(self) -> None:
        """Forget the state that is carried, as for a new prompt or recording."""
        self._last = None

    def close(self) -> None:
        """Free the session's memory now. Otherwise that happens some time after the object is dropped."""
        self._closed = True
        self._runner.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        engine = self._runner.engine
        where = f"{self.ran_on} ({engine.adapter.name})" if engine.adapter else self.ran_on
        return f"Session of '{self._model.name}' on {where}" + (
            f", fell back: {engine.fell_back}" if engine.fell_back else f". {self.routing}" if self.routing else ""
        )

    def _made_up(self) -> Feeds:
        if isinstance(self._subject, Pipeline):
            return workloads_of(self._subject, None, self._shapes).whole.first.feeds
        request = InputRequest(graph_of(self._model), {}, self._shapes)
        return request.make(0, working_guess(request)).feeds

    def _given(self, inputs: Given) -> Feeds:
        if not isinstance(self._subject, Pipeline):
            return first_set(graph_of(self._model), inputs, self._shapes)
        whole = self._subject._joined
        given, shapes = by_stage(whole, sources_in(whole, inputs)[0]), by_stage(whole, self._shapes, dimensions=True)
        found = ((part, first_set(part.graph, given[part.name], shapes[part.name])) for part in whole.parts)
        return {part.inputs[name]: value for part, own in found for name, value in own.items()}

    def _step(self, given: Feeds) -> Outputs:
        state, (before, earlier) = self._state, self._last or ({}, {})
        # By value, and as copies: a caller may fill the same buffer again.
        own = {
            name: before[name] if is_same(before.get(name), each) else copy.copy(each) for name, each in given.items()
        }
        if self._last:
            feeds = state.carried(before, earlier) | state.following(before, state.length(own)) | own
            check_lengths(graph_of(self._model), feeds)
        else:
            feeds = InputRequest(graph_of(self._model), own, None).make(0).feeds
            feeds |= {name: np.zeros_like(feeds[name]) for name in state.carry.keys() - own.keys()}
        outputs = earlier | self._runner.run(feeds, self._kept)[0]  # a stage with the same inputs is not run again
        self._last = feeds, outputs
        return {name: copy.copy(value) for name, value in outputs.items() if name not in self._kept}

    def _warn_once(self) -> None:
        if self.fallback_cause and not self._warned:
            self._warned = True
            warnings.warn(f"Running on the CPU instead. {self.fallback_cause}", OxinbWarning, stacklevel=3)
