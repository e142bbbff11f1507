"""Fills in the template of a language. Names from the model only ever appear as that language's string literals."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from oxinb.errors import OxinbError
from oxinb.wording import quoted

_DEFAULTS: dict[str, Any] = {
    "provider": ("DmlExecutionProvider", {}),
    "config": {},
    "level": "ORT_ENABLE_ALL",
    "threads": None,
    "runtime": None,
    "plugin": None,
}


def _cpp_literal(text: str) -> str:
    """Octal, because a hexadecimal escape swallows the digits after it. A question mark can start a trigraph."""
    plain = (chr(each) if 32 <= each < 127 and chr(each) not in '"\\?' else f"\\{each:03o}" for each in text.encode())
    return f'"{"".join(plain)}"'


_LITERALS: dict[str, Callable[[Any], str]] = {
    "python": repr,
    "csharp": lambda value: json.dumps(str(value)),
    "cpp": lambda value: _cpp_literal(str(value)),
}


def code_for(
    language: str, stages: Sequence[Mapping[str, Any]], outputs: Sequence[str], on_device: bool = False
) -> str:
    """`stages` are as in a saved pipeline's pipeline.json."""
    _check(language)
    stages = [_DEFAULTS | dict(each) for each in stages]
    if language != "python" and any(each["plugin"] for each in stages):
        raise OxinbError("For a plug-in provider, oxinb writes Python only.")
    if on_device and (language != "python" or stages[0]["provider"][0] != "DmlExecutionProvider"):
        raise OxinbError("on_device=True is for Python, and for a model that runs on DirectML.")
    return _render(language, language, stages=stages, outputs=list(outputs), on_device=on_device)


def generator_code(language: str, plan: Mapping[str, Any]) -> str:
    """The loop that generates with a cache of fixed length. `plan` is as in a saved folder's generator.json."""
    _check(language)
    if language == "python":
        return resources.files("oxinb.runtime.worker").joinpath("fixed_cache.py").read_text("utf-8")
    stages = [_DEFAULTS | dict(each) for each in plan["stages"]]
    numbers = {stage["name"]: number for number, stage in enumerate(stages, 1)}
    return _render(f"{language}_generator", language, plan=plan, stages=stages, numbers=numbers)


def _check(language: str) -> None:
    if not (isinstance(language, str) and language in _LITERALS):
        raise OxinbError(f"The languages are {quoted(_LITERALS)}, not {language!r}.")


def _render(template: str, language: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = _LITERALS[language]
    return environment.get_template(f"{template}.jinja").render(values).rstrip()
