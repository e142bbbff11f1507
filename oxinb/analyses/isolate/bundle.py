"""The files of a reproducer. Names and options go into JSON, so the script is the same for every model."""

import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from oxinb.analyses.isolate.faults import Case, Examiner, Fault
from oxinb.execution.judging.difference import tensors_of
from oxinb.execution.judging.scale import Scale
from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.given import Feeds
from oxinb.model.model import Model, graph_of
from oxinb.paths import atomic_write, check_replaceable
from oxinb.runtime.host import time_limit
from oxinb.runtime.providers import LEVELS

_SESSION_SETTINGS = ("provider", "provider_options", "level", "threads", "config")


@dataclass(frozen=True)
class Bundle:
    model: Model
    feeds: Feeds
    fault: Fault
    settings: dict[str, Any]

    @classmethod
    def of(cls, model: Model, case: Case, fault: Fault, examiner: Examiner) -> "Bundle":
        setup = examiner.engine.setup(case.graph)
        session = {key: setup[key] for key in _SESSION_SETTINGS}
        if "plugin" in setup:  # without its library's path, which is this machine's
            session["plugin"] = {key: setup["plugin"][key] for key in ("name", "package", "device")}
        settings = {
            "session": session,
            "reference_level": LEVELS[examiner.reference.provider.optimization],
            "fault": fault.kind,
            "code": fault.code,
            "seconds": time_limit(),
            "tolerances": {name: each.tolerance for name, each in fault.wrong.items()},
        }
        return cls(model, case.feeds, fault, settings)

    def write(self, folder: Path, report: str) -> list[Path]:
        arrays: dict[str, Any] = {}
        inputs = {name: _stored(value, arrays) for name, value in self.feeds.items()}
        scales = {name: _stored(_scales(self.fault.expected[name]), arrays) for name in self.fault.wrong}
        texts = {
            "reproduce.json": json.dumps({**self.settings, "inputs": inputs, "scales": scales}, indent=1),
            "reproduce.py": resources.files(__package__).joinpath("reproduce.py").read_text("utf-8"),
            "report.md": report,
        }
        external = ["reproducer.onnx.data"] if graph_of(self.model).weight_files else []
        check_replaceable(*(files := [folder / name for name in ("reproducer.onnx", *external, "inputs.npz", *texts)]))
        self.model.save(files[0])
        with atomic_write(folder / "inputs.npz") as partial, partial.open("wb") as stream:
            np.savez_compressed(stream, **arrays)
        for name, text in texts.items():
            with atomic_write(folder / name) as partial:
                partial.write_text(text, "utf-8", newline="\n")
        return files


def _scales(value: Any) -> Array:
    """What each element's error is held against, flattened and rounded so as to tell little of the values."""
    found = [np.zeros(0)]
    for each in (each for each in tensors_of(value) if each.size and is_float(each.dtype)):
        scale = Scale.of(each)
        found.append(np.broadcast_to(2 ** np.floor(np.log2(scale.at(*scale.by_axis))), each.shape).ravel())
    return np.concatenate(found)


def _stored(value: Any, arrays: dict[str, Array]) -> Any:
    """Adds the value's arrays to `arrays`, and returns how the script puts it together again."""
    if value is None:
        return None
    if isinstance(value, list):
        return [_stored(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"map": [[np.asarray(each).item() for each in pair] for pair in value.items()]}
    key = f"array{len(arrays)}"
    if value.dtype.type.__module__ == "ml_dtypes":
        arrays[key] = value.view(f"u{value.itemsize}")
        return {"array": key, "onnx_type": helper.np_dtype_to_tensor_dtype(value.dtype)}
    arrays[key] = value.astype(str) if value.dtype.kind == "O" else value
    return {"array": key}
