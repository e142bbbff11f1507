"""A call of one of oxinb's functions on a model, which can be made, shown as code, or told apart from another."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from oxinb.runtime.providers import CPU, Provider
from oxinb.wording import listing, shorten

_UNSET: tuple[Any, ...] = (None, {}, ())


@dataclass(frozen=True)
class Named:
    """An argument that is too large to write out or to compare. `identity` changes when its content does."""

    value: Any = field(compare=False)
    code: str
    words: str
    identity: Hashable


@dataclass(frozen=True, eq=False)
class Call:
    """`original` is an argument before the model, and `over` one after it that may not be a keyword."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    over: Mapping[str, Any] | None = None
    original: Named | None = None

    def make(self, model: Any, **instead: Any) -> Any:
        given = {name: _value(each) for name, each in self.keywords.items()}
        return self.function(*map(_value, self._positional(model)), **(given | instead))

    def code(self) -> str:
        keywords = [f"{name}={_code(value)}" for name, value in self.keywords.items() if value not in _UNSET]
        arguments = [*map(_code, self._positional(Named(None, "model", "", None))), *keywords]
        return f"oxinb.{self.function.__name__}({', '.join(arguments)})"

    def _positional(self, model: Any) -> list[Any]:
        return [each for each in (self.original, model, self.over) if each]


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Named) else argument


def words(value: Any) -> str:
    """An argument, for a reader."""
    if isinstance(value, Named):
        return value.words
    if isinstance(value, Provider):
        return value._default_label
    if value in _UNSET:
        return "the default"
    if isinstance(value, Mapping):
        return listing(f"{shorten(name, 30)} {words(each)}" for name, each in value.items())
    if isinstance(value, list) and value[:1] == [Provider(CPU)]:
        return words(value[-1])
    return listing(value) if isinstance(value, tuple) else shorten(str(value), 60)


def _code(value: Any) -> str:
    if isinstance(value, Named):
        return value.code
    if isinstance(value, list):
        return f"[{', '.join(map(_code, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{name!r}: {_code(each)}' for name, each in value.items())}}}"
    if not isinstance(value, Provider):
        return repr(value)
    plain = Provider(value.name)
    changed = (each.name for each in fields(value) if getattr(value, each.name) != getattr(plain, each.name))
    options = ", ".join(f"{name}={getattr(value, name)!r}" for name in changed)
    return f"oxinb.Provider({value.name!r}, {options})" if options else repr(value.name)
