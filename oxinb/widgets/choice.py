"""What the explorer's controls ask for, and the same as code."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from oxinb.analyses.compare.compare import compare
from oxinb.errors import OxinbError
from oxinb.execution.workload import known_guess, working_guess
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import first_set
from oxinb.model.inputs.request import InputRequest, shapes_of
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, graph_of
from oxinb.placement.place import place
from oxinb.runtime.providers import CPU, DIRECTML, Provider
from oxinb.widgets.calls import Call


@dataclass(frozen=True, eq=False)
class Choice:
    model: Model
    provider: Provider
    shapes: Shapes
    inputs: Mapping[str, Any] | None
    seconds: float
    origin: "Origin | None" = None

    @property
    def providers(self) -> list[Provider]:
        """The plain CPU is the reference of every run."""
        return list(dict.fromkeys([Provider(CPU), self.provider]))

    @property
    def placing(self) -> Provider:
        """The CPU takes every node, so with it the graph still shows what DirectML would take."""
        return replace(self.provider, name=DIRECTML if self.provider._kind == CPU else self.provider.name, threads=None)

    @property
    def sizes(self) -> dict[str, Shape]:
        """Those that a run is fed, once `settled` has been called."""
        return self._request.sizes(known_guess(self._request)).shapes

    def settled(self) -> "Choice":
        """Find sizes that work, which may take runs on the CPU."""
        if self._request.sizes().chosen:
            with suppress(OxinbError):  # a model that cannot be fed can still be placed
                working_guess(self._request)
        return self

    @cached_property
    def _request(self) -> InputRequest:
        return InputRequest(graph := graph_of(self.model), first_set(graph, self.inputs), self.shapes)

    @property
    def fed_shapes(self) -> Shapes:
        """What `place`, which runs nothing, must be told to come to `sizes`."""
        untried = self._request.sizes().shapes
        return {**self.shapes, **shapes_of(self._request.own)} if untried == self.sizes else self.sizes

    def key(self, provider: Provider) -> Hashable:
        """Equal for choices that give the same result on `provider`."""
        return self.model, tuple(self.sizes.items()), provider

    @property
    def feeding(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "shapes": self.shapes}

    @property
    def place(self) -> Call:
        return Call(place, {"shapes": self.fed_shapes, "provider": self.placing})

    def compare(self, tolerance: float | None = None) -> Call:
        return Call(compare, {**self.feeding, "seconds": self.seconds, "tolerance": tolerance}, (self.providers,))

    def code(self, calls: Mapping[str, Call]) -> str:
        lines = [*self._loading(), *(f"{name} = {call.code()}" for name, call in calls.items())]
        return "\n".join(["import oxinb\n", *lines])

    @property
    def first_model(self) -> Model:
        """The model before any advice was applied."""
        return self.origin.choice.first_model if self.origin else self.model

    def _loading(self) -> list[str]:
        if origin := self.origin:
            return [*origin.choice._loading(), f"model = {origin.advising.code()}.candidates[{origin.name!r}]"]
        model = self.model
        return [
            f"model = oxinb.load({model._address or model.name!r})" + ("" if model._address else "  # put its path")
        ]


@dataclass(frozen=True)
class Origin:
    """The advice that a model came from."""

    choice: Choice
    advising: Call
    name: str
