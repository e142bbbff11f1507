"""A call of one of oxinb's functions on a model, which can be made or shown as code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from oxinb.model.model import Model
from oxinb.runtime.providers import Provider


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    positional: tuple[Any, ...] = ()

    def make(self, model: Model) -> Any:
        return self.function(model, *self.positional, **self.keywords)

    def code(self) -> str:
        given = {name: value for name, value in self.keywords.items() if value not in (None, {})}
        keywords = (f"{name}={'inputs' if name == 'inputs' else _code(value)}" for name, value in given.items())
        return f"oxinb.{self.function.__name__}({', '.join(['model', *map(_code, self.positional), *keywords])})"


def _code(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_code, value))}]"
    if not isinstance(value, Provider):
        return repr(value)
    plain = Provider(value.name)
    changed = (each.name for each in fields(value) if getattr(value, each.name) != getattr(plain, each.name))
    options = ", ".join(f"{name}={getattr(value, name)!r}" for name in changed)
    return f"oxinb.Provider({value.name!r}, {options})" if options else repr(value.name)
