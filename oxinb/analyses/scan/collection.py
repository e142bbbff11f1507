"""Finds the models of a scan, and names them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnx import ModelProto

from oxinb.errors import OxinbError
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.paths import note_read, unquoted, user_path
from oxinb.wording import listing

Models = ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike]
_EXTENSIONS = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")


def collect(given: Models) -> dict[str, ModelLike]:
    """The models by the names of their rows: a folder's sorted by path, a list's in its own order."""
    if isinstance(given, Mapping):
        pairs = [(str(name), model) for name, model in given.items()]
    elif isinstance(given, str | os.PathLike):
        if folder := _folder(given):
            pairs = [(file.relative_to(folder).as_posix(), file) for file in _files_in(folder)]
        elif unquoted(given).startswith(("sample:", "hf://")) or os.path.lexists(user_path(given)):
            pairs = _named(given)
        else:
            raise OxinbError(f"There is no folder '{given}'. Give a folder of models, or a list of models.")
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        pairs = [pair for each in given for pair in _named(each)]
    elif isinstance(given, Model | ModelProto | bytes):
        pairs = _named(given)
    else:
        raise OxinbError(f"scan() takes a folder, or a list or dict of models; not {type(given).__name__}.")
    if not pairs:
        raise OxinbError("There are no models to scan. Give a folder, or a list with at least one model.")
    found: dict[str, ModelLike] = {}
    for name, model in pairs:
        name = unique = name.encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
        number = 1
        while unique in found:
            unique = f"{name} ({(number := number + 1)})"
        found[unique] = model
        if isinstance(model, Path):  # also one that cannot be loaded
            note_read(model)
    return found


def stamp(model: Model) -> str:
    """Changes with the model's content, and when a file of its weights is written."""
    graph = graph_of(model)
    return hashlib.sha256(repr([graph.digest, *graph.weights_stamp()]).encode()).hexdigest()


def _named(model: ModelLike) -> list[tuple[str, ModelLike]]:
    if not isinstance(model, str | os.PathLike):
        return [(model.name if isinstance(model, Model) else "model", model)]
    folder = _folder(model)
    return [(str(file), file) for file in _files_in(folder)] if folder else [(unquoted(model), model)]


def _folder(address: str | os.PathLike[str]) -> Path | None:
    return user_path(address) if address and os.path.isdir(user_path(address)) else None  # noqa: PTH112 - never raises


def _files_in(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]  # .venv holds ONNX's own test models
        files += [Path(parent, name) for name in names if name.lower().endswith(_EXTENSIONS)]
    files = [file for file in files if file.is_file() or not file.exists()]  # reading a pipe would never end
    if not files:
        raise OxinbError(f"'{folder}' and the folders in it hold no {listing(_EXTENSIONS, last='or')} file.")
    return sorted(files, key=lambda file: file.parts)
