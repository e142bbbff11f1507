"""Writes a model. A graph and its weights are two files, and at no moment is one old and the other new."""

import os
import re
import shutil
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto, StringStringEntryProto

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.graph import walk
from oxinb.graph.serialising import pieces
from oxinb.model.io.weights import copy_weights
from oxinb.paths import atomic_write, copy_permissions

_STEM = 60  # characters, so that a spare name is never too long


def check_weights_replaceable(target: Path, data_file: Path) -> None:
    """Weights are replaced only as part of the model at `target`, and only if no model beside it needs them."""
    if not os.path.lexists(data_file):
        return
    own = re.escape(_mention(data_file.name))
    # A save that was cut short leaves the graph naming a spare file.
    spare = re.escape(_mention(_spare_name(target, "0" * 8))[: -len("00000000.data")]) + rb"[0-9a-f]{8}\.data"
    if not _holds(target, own + b"|" + spare):
        raise OxinbError(f"The weights would replace '{data_file}', which is another file. Choose another name.")
    for other in models_using(data_file):
        if not other.samefile(target):
            raise OxinbError(f"The weights would replace '{data_file}', which '{other}' needs. Choose another name.")


def models_using(data_file: Path) -> list[Path]:
    """The models beside a file of weights that name it."""
    models = data_file.parent.glob("*.onnx") if data_file.suffix == ".data" else ()
    return [each for each in models if _holds(each, re.escape(_mention(data_file.name)))]


def save(model: ModelProto, weights_folder: Path | None, target: Path, data_file: Path) -> None:
    """Over an earlier save the weights first take a new name, so that one rename of the graph switches both."""
    if not (weights_folder and walk.external_tensors(model)):
        _write_graph(model, target, data_file)
        return
    first = target.with_name(_spare_name(target, uuid.uuid4().hex[:8])) if os.path.lexists(data_file) else data_file
    with atomic_write(first) as partial:
        copy_weights(model, weights_folder, partial)
        copy_permissions(data_file, partial)
    try:
        _write_graph(model, target, first)
    except OxinbError:
        first.unlink()
        raise
    if first != data_file:
        try:
            _give_usual_name(model, target, first, data_file)
        except (OSError, OxinbError) as error:
            warnings.warn(f"'{target}' is saved, with its weights in '{first.name}'. {error}", OxinbWarning, 3)


def _spare_name(target: Path, mark: str) -> str:
    return f"{target.name[:_STEM]}.{mark}.data"


def _mention(data_name: str) -> bytes:
    """The bytes by which a graph names a file of weights. They hold the name's length, so no longer name matches."""
    return StringStringEntryProto(
        key="location", value=os.fsencode(data_name).decode(errors="replace")
    ).SerializeToString()


def _holds(file: Path, pattern: bytes) -> bool:
    try:
        return file.is_file() and bool(re.search(pattern, file.read_bytes()))
    except OSError:
        return False


def _give_usual_name(model: ModelProto, target: Path, first: Path, data_file: Path) -> None:
    """By a copy: onnx refuses weights that have a second hard link."""
    data_file.unlink()
    with atomic_write(data_file) as partial:
        shutil.copyfile(first, partial)
        copy_permissions(first, partial)
    _write_graph(model, target, data_file)
    with suppress(OSError):
        first.unlink()


def _write_graph(model: ModelProto, target: Path, data_file: Path) -> None:
    for _, location in walk.external_tensors(model):
        location.value = data_file.name
    with atomic_write(target) as partial, partial.open("wb") as file:
        file.writelines(pieces(model))
