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
    import jinja2

    if not (isinstance(language, str) and language in _LITERALS):
        raise OxinbError(f"The languages are {quoted(_LITERALS)}, not {language!r}.")
    stages = [_DEFAULTS | dict(each) for each in stages]
    if language != "python" and any(each["plugin"] for each in stages):
        raise OxinbError("For a plug-in provider, oxinb writes Python only.")
    if on_device and (language != "python" or stages[0]["provider"][0] != "DmlExecutionProvider"):
        raise OxinbError("on_device=True is for Python, and for a model that runs on DirectML.")
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["literal"] = _LITERALS[language]
    template = environment.from_string(resources.files(__package__).joinpath(f"{language}.jinja").read_text("utf-8"))
    return template.render(stages=stages, outputs=list(outputs), on_device=on_device).rstrip()
