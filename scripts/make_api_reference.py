"""Writes docs/reference/api.md from the public names' signatures and docstrings."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import oxinb
from oxinb.results.result import Result

FILE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
_OPENING = """# API reference

These names, and the command's flags, keep working in later releases. Modules, and whatever starts with an underscore,
may change. Every class can be imported for annotations, and results can be copied and pickled.
`python -m scripts.make_api_reference` writes this page.
"""
_MADE_BY_USERS = (oxinb.Graph, oxinb.Provider, oxinb.Session)


def _signature(name: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<class '([\w.]+)'>", r"\1", f"{name}{inspect.Signature(bare)}").replace("<factory>", "{}")


def _members(cls: type) -> list[str]:
    """Its own, and those of its private bases."""
    documented = (object, Result, oxinb.Model, *Exception.__mro__, UserWarning)
    bases = [each for each in reversed(cls.__mro__) if each is cls or each not in documented]
    rows = []
    for name, member in ((k, v) for base in bases for k, v in vars(base).items() if not k.startswith("_")):
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            shown = _signature(name, member) if inspect.isfunction(member) else name
            about = " ".join((member.__doc__ or "").partition("\n\n")[0].split()).replace("|", "\\|")
            rows.append(f"| `{shown}` | {about} |")
    return ["| Member | |", "|---|---|", *rows] if rows else []


def _is_called(thing: Any) -> bool:
    return inspect.isfunction(thing) or thing in _MADE_BY_USERS


def _section(name: str, thing: Any) -> str:
    called = _is_called(thing)
    parts = [f"## {name}", f"`oxinb.{_signature(name, thing)}`" if called else ""]
    parts.append(f"```text\n{doc}\n```" if "\n" in (doc := inspect.getdoc(thing) or "") else doc)
    if dataclasses.is_dataclass(thing) and not called:
        parts.append(f"Fields: {', '.join(f'`{f.name}`' for f in dataclasses.fields(thing) if f.name[0] != '_')}.")
    parts.append("\n".join(_members(thing)) if isinstance(thing, type) else "")
    return "\n\n".join(filter(None, parts)) + "\n"


def reference() -> str:
    things = {name: getattr(oxinb, name) for name in oxinb.__all__}
    contents = " · ".join(f"[{name}](#{name.lower()})" for name, thing in things.items() if _is_called(thing)) + "\n"
    return "\n".join([_OPENING, contents, *(_section(name, thing) for name, thing in things.items())])


if __name__ == "__main__":
    FILE.write_text(reference(), "utf-8", newline="\n")
