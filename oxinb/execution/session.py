"""The public Session."""

import warnings
from dataclasses import replace
from typing import Any, Self

from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.execution.runner import Runner
from oxinb.execution.workload import working_guess
from oxinb.model.inputs.given import Given, first_set
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, graph_of, load
from oxinb.paths import PathLike
from oxinb.runtime.providers import DIRECTML, ProviderLike, labelled
from oxinb.wording import quoted


class Session:
    """Runs a model in the worker process. Where the provider is absent or refuses the model, the CPU runs it,
    with one warning, and `ran_on` says so; `fallback=False` raises instead.

    `shapes` gives the sizes for a provider that pins them, and for `run()` without inputs.
    `target` runs another backend's routing on ONNX Runtime's kernels, as `routing` then says.
    """

    def __init__(
        self,
        model: ModelLike,
        provider: ProviderLike = DIRECTML,
        *,
        fallback: bool = True,
        shapes: Shapes | None = None,
        target: PathLike | None = None,
    ) -> None:
        self._model = load(model)
        (chosen,) = labelled([provider])
        request = self._request = InputRequest(graph_of(self._model), {}, shapes)
        sizes = request.sizes(working_guess(request) if chosen.pin else None)
        (engine,) = engines_for([chosen if target is None else replace(chosen, target=target)])
        self._runner = Runner(engine, request.graph, sizes.shapes, fallback=fallback)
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
        request, graph = self._request, self._request.graph
        feeds = request.make(0, working_guess(request)).feeds if inputs is None else first_set(graph, inputs)
        if missing := [name for name, each in graph.inputs.items() if name not in feeds and each.kind != "optional"]:
            raise OxinbError(f"The model also needs the input {quoted(missing)}.")
        outputs, _ = self._runner.run(feeds)
        self._warn_once()
        return outputs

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

    def _warn_once(self) -> None:
        if self.fallback_cause and not self._warned:
            self._warned = True
            warnings.warn(f"Running on the CPU instead. {self.fallback_cause}", OxinbWarning, stacklevel=3)
