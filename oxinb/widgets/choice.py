"""What the explorer's controls ask for, and the same as code."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from oxinb.analyses.compare.compare import compare
from oxinb.errors import OxinbError
from oxinb.execution.workload import latest_guess, working_guess
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds, checked
from oxinb.model.inputs.request import shapes_of, sizes_for
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model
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
        copy, own = self.model._copy, self._own
        return sizes_for(copy, own, self.shapes, latest_guess(copy, own, self.shapes)).shapes

    def settled(self) -> "Choice":
        """Find sizes that work, which may take runs on the CPU."""
        if sizes_for(self.model._copy, self._own, self.shapes).chosen:
            with suppress(OxinbError):  # a model that cannot be fed can still be placed
                working_guess(self.model._copy, self._own, self.shapes)
        return self

    @property
    def _own(self) -> Feeds:
        return checked(self.model._copy, self.inputs)

    @property
    def fed_shapes(self) -> Shapes:
        """What `place`, which runs nothing, must be told to come to `sizes`."""
        untried = sizes_for(self.model._copy, self._own, self.shapes).shapes
        return {**self.shapes, **shapes_of(self._own)} if untried == self.sizes else self.sizes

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
