"""Fills in the template of a language. Names from the model only ever appear as that language's string literals."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from oxinb.errors import OxinbError
from oxinb.wording import quoted

Stages = Sequence[Mapping[str, Any]]
_DEFAULTS: dict[str, Any] = {
    "provider": ("DmlExecutionProvider", {}),
    "config": {},
    "level": "ORT_ENABLE_ALL",
    "threads": None,
    "runtime": None,
    "plugin": None,
    "when": "",
}


def _cpp_literal(text: str) -> str:
    """Write text as a C++ string literal.

    Escapes are octal, because a hexadecimal one swallows the digits after it. A question mark can start a trigraph.
    """
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'


_LITERALS: dict[str, Callable[[Any], str]] = {
    "python": repr,
    "csharp": lambda value: json.dumps(str(value)),
    "cpp": lambda value: _cpp_literal(str(value)),
}


def code_for(language: str, stages: Stages, outputs: Sequence[str], on_device: bool = False) -> str:
    """Write code that runs the stages, and never falls back. `stages` are as `Pipeline` plans them."""
    _check(language)
    if language != "python" and any(stage.get("plugin") for stage in stages):
        raise OxinbError("For a plug-in provider, oxinb writes Python only.")
    if on_device and (language != "python" or (_DEFAULTS | dict(stages[0]))["provider"][0] != "DmlExecutionProvider"):
        raise OxinbError("on_device=True is for Python, and for a model that runs on DirectML.")
    return _render(language, language, stages, outputs=list(outputs), on_device=on_device, saved=False, cache=())


def pipeline_script(stages: Stages, outputs: Sequence[str], cache: Sequence[str]) -> str:
    """Write a saved pipeline's run.py. `cache` are the inputs that choose between a pair of decoders."""
    return _render("python", "python", stages, outputs=outputs, on_device=False, saved=True, cache=cache) + "\n"


def generator_code(language: str, plan: Mapping[str, Any]) -> str:
    """Write the loop that generates with a cache of fixed length. `plan` is as in generator.json."""
    _check(language)
    if language == "python":
        source = resources.files("oxinb.runtime.worker").joinpath("fixed_cache.py").read_text("utf-8")
        decoder = source.partition("\nimport onnxruntime\n")[2]
        return _render("python_generator", language, plan["stages"], saved=True, decoder=decoder) + "\n"
    numbers = {stage["name"]: number for number, stage in enumerate(plan["stages"], 1)}
    return _render(f"{language}_generator", language, plan["stages"], plan=plan, numbers=numbers)


def _check(language: str) -> None:
    if not (isinstance(language, str) and language in _LITERALS):
        raise OxinbError(f"The languages are {quoted(_LITERALS)}, not {language!r}.")


def _render(template: str, language: str, stages: Stages, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = _LITERALS[language]
    stages = [_DEFAULTS | dict(stage) for stage in stages]
    return environment.get_template(f"{template}.jinja").render(values, stages=stages).rstrip()
