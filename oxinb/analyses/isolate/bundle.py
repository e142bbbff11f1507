"""Writes the files of a reproducer. Names and options go into JSON, so the script is the same for every model."""

import json
import os
import zipfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from oxinb.analyses.isolate.faults import Examiner, Fault, FedModel
from oxinb.execution.judging.difference import tensors_of
from oxinb.execution.judging.scale import Scale
from oxinb.folders import digest, whole_folder
from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.given import Feeds
from oxinb.model.io.saving import models_using
from oxinb.model.model import Model
from oxinb.paths import sparing
from oxinb.runtime.host import time_limit
from oxinb.runtime.providers import LEVELS

_SESSION_SETTINGS = ("provider", "provider_options", "level", "threads", "config")
_FILES = (
    "reproducer.onnx",
    "reproducer.onnx.data",
    "inputs.npz",
    "reproduce.npz",
    "reproduce.json",
    "reproduce.py",
    "report.md",
)
# Digests of reproduce.py in folders that have no record.
_UNRECORDED_SCRIPTS = ("b5ac0d08c612aa89", "0e04859de6dc1ec7", "12a079c0d7b0f488")


@dataclass(frozen=True)
class Bundle:
    """A reproducer: the model, its inputs, its fault, and the settings for reproduce.json."""

    model: Model
    feeds: Feeds
    fault: Fault
    settings: dict[str, Any]

    @classmethod
    def of(cls, model: Model, reproducer: FedModel, fault: Fault, examiner: Examiner) -> "Bundle":
        setup = examiner.engine.setup(reproducer.graph)
        session = {key: setup[key] for key in _SESSION_SETTINGS}
        if "plugin" in setup:  # without its library's path, which is this machine's
            session["plugin"] = {key: setup["plugin"][key] for key in ("name", "package", "device")}
        settings = {
            "session": session,
            "reference_level": LEVELS[examiner.reference.provider.optimization],
            "fault": fault.kind,
            "code": fault.code,
            "seconds": time_limit(),
            "tolerances": {name: judgement.tolerance for name, judgement in fault.wrong.items()},
        }
        return cls(model, reproducer.feeds, fault, settings)

    def write(self, folder: Path, report: str) -> list[Path]:
        """Write the reproducer's folder, and list its files.

        inputs.npz has the tensors under their inputs' names, and reproduce.npz whatever else the script needs.
        """
        arrays: dict[str, Any] = {}
        named = {name: value for name, value in self.feeds.items() if _fits_npz(name, value)}
        inputs = {
            name: {"input": name} if name in named and _is_portable(name, value) else _stored(value, arrays)
            for name, value in self.feeds.items()
        }
        scales = {name: _stored(_scales(self.fault.expected[name]), arrays) for name in self.fault.wrong}
        texts = {
            "reproduce.json": json.dumps({**self.settings, "inputs": inputs, "scales": scales}, indent=1),
            "reproduce.py": resources.files(__package__).joinpath("reproduce.py").read_text("utf-8"),
            "report.md": report,
        }
        with (
            sparing(self.model._files),
            whole_folder(folder, _looks_saved, one_set="reproducer", needed_by=models_using) as new,
        ):
            self.model.save(new / "reproducer.onnx")
            _write_npz(new / "inputs.npz", named)
            if arrays:
                _write_npz(new / "reproduce.npz", arrays)
            for name, text in texts.items():
                (new / name).write_text(text, "utf-8", newline="\n")
            written = [folder / name for name in _FILES if (new / name).exists()]
        return written


def _looks_saved(file: Path) -> bool:
    """Whether the file is part of a reproducer, going by the script beside it."""
    scripts = (digest(Path(__file__).with_name("reproduce.py")), *_UNRECORDED_SCRIPTS)
    return file.name in _FILES and digest(file.with_name("reproduce.py")).startswith(scripts)


def _fits_npz(name: str, value: Any) -> bool:
    """Whether an .npz can hold it under this name. zipfile cuts at a null, and on Windows changes backslashes."""
    return isinstance(value, np.ndarray) and "\0" not in name and name == name.replace(os.sep, "/")


def _is_portable(name: str, value: Array) -> bool:
    """Whether the script can feed it straight from inputs.npz, on any system."""
    return "\\" not in name and not _is_ml_dtype(value)


def _is_ml_dtype(value: Array) -> bool:
    return value.dtype.type.__module__ == "ml_dtypes"


def _write_npz(file: Path, arrays: dict[str, Array]) -> None:
    """Write arrays under any names. np.savez takes them as keywords, and so fails on an input called "file"."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in arrays.items():
            plain = np.float32 if _is_ml_dtype(value) else str if value.dtype.kind == "O" else value.dtype
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, value.astype(plain), allow_pickle=False)


def _scales(value: Any) -> Array:
    """Return what each element's error is held against, flattened, and rounded to tell little of the values."""
    found = [np.zeros(0)]
    for tensor in tensors_of(value):
        if not (tensor.size and is_float(tensor.dtype)):
            continue
        scale = Scale.of(tensor)
        found.append(np.broadcast_to(2 ** np.floor(np.log2(scale.at(*scale.by_axis))), tensor.shape).ravel())
    return np.concatenate(found)


def _stored(value: Any, arrays: dict[str, Array]) -> Any:
    """Add the value's arrays to `arrays`, and return how the script puts it together again."""
    if value is None:
        return None
    if isinstance(value, list):
        return [_stored(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"map": [[np.asarray(item).item() for item in pair] for pair in value.items()]}
    key = f"array{len(arrays)}"
    if _is_ml_dtype(value):
        arrays[key] = value.view(f"u{value.itemsize}")
        return {"array": key, "onnx_type": helper.np_dtype_to_tensor_dtype(value.dtype)}
    arrays[key] = value
    return {"array": key}
