"""Finds the file or the folder that a model's address names."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.model.io import companions, layouts
from oxinb.model.io.hub import HubFile
from oxinb.paths import PathLike, bundled, unquoted, user_path
from oxinb.wording import quoted

_MOST_LEVELS = 3  # as in directml/int4/model.onnx


@dataclass(frozen=True)
class Folder:
    address: str
    layout: layouts.Layout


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
    return user_path(text).absolute()


def folder_at(address: PathLike) -> Folder | None:
    """None if the address names no folder, here or on the hub."""
    text = unquoted(address)
    if text.startswith("hf://"):
        text, files = text.rstrip("/"), HubFile.at(text).files_below()
    # Unlike Path.is_dir, isdir does not raise on an impossible name.
    elif text and not text.startswith("sample:") and os.path.isdir(path := user_path(text).absolute()):  # noqa: PTH112
        text, files = str(path), _files_below(path)
    else:
        return None
    if files is None:
        return None
    config = posixpath.join(layouts.home_of(files), "genai_config.json")
    genai_config = companions.read_settings(locate(f"{text}/{config}")) if config in files else {}
    return Folder(text, layouts.choose(text, files, genai_config))


def _files_below(folder: Path) -> list[str]:
    """Down to the first level that has a model."""
    files: list[str] = []
    for depth in range(_MOST_LEVELS):
        files += (each.relative_to(folder).as_posix() for each in folder.glob("*/" * depth + "*"))
        if layouts.models_among(files):
            break
    return files


def libraries(paths: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """A path that names no file here is left as it is: the worker may be on another machine."""
    given: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise OxinbError(f"custom_ops is the path of a library, or a list of them; not {paths!r}.")
    here = {unquoted(each): user_path(each).absolute() for each in given}
    return tuple(str(path) if os.path.isfile(path) else text for text, path in here.items())  # noqa: PTH113
