"""What the explorer's controls ask for, and the same as code."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from oxinb.model.inputs import checked, shapes_of
from oxinb.model.model import Model
from oxinb.model.sizes import Shapes, choose_sizes
from oxinb.model.values import Shape
from oxinb.runtime.providers import CPU, DIRECTML, Provider


@dataclass(frozen=True, eq=False)
class Choice:
    model: Model
    provider: Provider
    shapes: Shapes
    inputs: Mapping[str, Any] | None
    seconds: float

    @property
    def providers(self) -> tuple[Provider, ...]:
        """The plain CPU is the reference of every run."""
        return tuple(dict.fromkeys([Provider(CPU), self.provider]))

    @property
    def placing(self) -> Provider:
        """The CPU takes every node, so with it the graph still shows what DirectML would take."""
        return replace(self.provider, name=DIRECTML if self.provider._kind == CPU else self.provider.name, threads=None)

    @property
    def sizes(self) -> dict[str, Shape]:
        return choose_sizes(self.model._copy.inputs, self.fed_shapes).shapes

    @property
    def fed_shapes(self) -> Shapes:
        return {**self.shapes, **shapes_of(checked(self.model._copy, self.inputs or {}))}

    def key(self, provider: Provider) -> Hashable:
        """Equal for choices that give the same result on `provider`."""
        return self.model, tuple(self.sizes.items()), provider

    def code(self, tolerance: float | None) -> str:
        model = self.model
        load = f"oxinb.load({model._address!r})" if model._address else f"oxinb.load({model.name!r})  # put its path"
        providers = f"[{', '.join(map(provider_code, self.providers))}]"
        placing = _arguments(shapes=self.fed_shapes, provider=_Code(provider_code(self.placing)))
        own = _Code("inputs") if self.inputs else None
        running = _arguments(inputs=own, shapes=self.shapes, seconds=self.seconds, tolerance=tolerance)
        return (
            f"import oxinb\n\nmodel = {load}\nplacement = oxinb.place(model, {placing})\n"
            f"run = oxinb.compare(model, {providers}, {running})\n"
        )


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _arguments(**values: Any) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items() if value not in (None, {}))


def provider_code(provider: Provider) -> str:
    plain = Provider(provider.name)
    names = [each.name for each in fields(provider) if getattr(provider, each.name) != getattr(plain, each.name)]
    options = _arguments(**{name: getattr(provider, name) for name in names})
    return f"oxinb.Provider({provider.name!r}, {options})" if options else repr(provider.name)
