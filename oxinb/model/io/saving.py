"""Writes a model. A graph and its weights are two files, and at no moment is one old and the other new."""

import os
import re
import shutil
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.graph import walk
from oxinb.graph.graph import serialised
from oxinb.model.io.weights import copy_weights
from oxinb.paths import atomic_write

_STEM = 60  # characters, so that a spare name is never too long


def is_earlier_save(target: Path, data_file: Path) -> bool:
    """Whether the graph at `target` names these weights, or the spare name of a save that was cut short."""
    spare = re.escape(os.fsencode(target.name[:_STEM])) + rb"\.[0-9a-f]{8}\.data"
    try:
        return bool(re.search(re.escape(os.fsencode(data_file.name)) + b"|" + spare, target.read_bytes()))
    except OSError:
        return False


def save(model: ModelProto, weights_folder: Path | None, target: Path, data_file: Path) -> None:
    """Over an earlier save the weights first take a new name, so that one rename of the graph switches both."""
    if not (weights_folder and walk.external_tensors(model)):
        _write_graph(model, target, data_file)
        return
    first = (
        target.with_name(f"{target.name[:_STEM]}.{uuid.uuid4().hex[:8]}.data")
        if os.path.lexists(data_file)
        else data_file
    )
    with atomic_write(first) as partial:
        copy_weights(model, weights_folder, partial)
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


def _give_usual_name(model: ModelProto, target: Path, first: Path, data_file: Path) -> None:
    """By a copy: onnx refuses weights that have a second hard link."""
    data_file.unlink()
    with atomic_write(data_file) as partial:
        shutil.copyfile(first, partial)
    _write_graph(model, target, data_file)
    with suppress(OSError):
        first.unlink()


def _write_graph(model: ModelProto, target: Path, data_file: Path) -> None:
    for _, location in walk.external_tensors(model):
        location.value = data_file.name
    with atomic_write(target) as partial:
        partial.write_bytes(serialised(model))
