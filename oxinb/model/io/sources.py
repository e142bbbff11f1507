"""Finds the file that a model's address names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.model.io.hub import HubFile
from oxinb.paths import PathLike, bundled, unquoted, user_path
from oxinb.wording import quoted


def sample_names() -> list[str]:
    return sorted(path.stem for path in (bundled("data") / "samples").glob("*.onnx"))


def locate(address: PathLike) -> Path:
    """The local file for a path, `sample:NAME` or `hf://ORG/REPO/PATH`."""
    text = unquoted(address)
    if text.startswith("sample:"):
        name = text.removeprefix("sample:")
        if name not in sample_names():
            raise OxinbError(f"There is no sample '{name}'. The samples are {quoted(sample_names(), most=20)}.")
        return bundled("data") / "samples" / f"{name}.onnx"
    if text.startswith("hf://"):
        return HubFile.at(text).download()
    if "://" in text:
        raise OxinbError(f"'{text}' is a web address. Download the file, or write hf://ORG/REPO/PATH.")
    path = user_path(text).absolute()
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, this does not raise on an impossible name
        models = sorted(each.name for each in path.iterdir() if each.suffix.lower() == ".onnx")
        raise OxinbError(f"'{path}' is a folder. Name one of its models: {quoted(models)}.")
    return path


def libraries(paths: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """A path that names no file here is left as it is: the worker may be on another machine."""
    given: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise OxinbError(f"custom_ops is the path of a library, or a list of them; not {paths!r}.")
    here = {unquoted(each): user_path(each).absolute() for each in given}
    return tuple(str(path) if os.path.isfile(path) else text for text, path in here.items())  # noqa: PTH113
