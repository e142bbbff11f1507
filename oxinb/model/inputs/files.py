"""Reads inputs from .npy and .npz files and from ONNX's test_data_set folders. Nothing is unpickled."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SequenceProto, TensorProto, numpy_helper

from oxinb.errors import OxinbError
from oxinb.graph.values import ValueType
from oxinb.model.io.limits import check_input_bytes
from oxinb.paths import note_read
from oxinb.wording import count, quoted

_FORMS = "an .npy or .npz file, a test_data_set folder with input_0.pb in it, or the folder that holds those"


def read_inputs(path: Path, inputs: Mapping[str, ValueType]) -> list[Any]:
    """A dict by name, or one bare array, for each set of inputs found."""
    try:
        if not path.is_dir():
            return [_numpy_file(path, inputs)]
        folders = [path] if _numbered(path, r"input_(\d+)\.pb") else _numbered(path, r"test_data_set_?(\d+)").values()
        if not folders:
            raise OxinbError("It holds no inputs.")
        return [_data_set(folder, inputs) for folder in folders]
    except Exception as error:  # numpy, zipfile, zlib and protobuf each have their own errors for a damaged file
        cause = getattr(error, "strerror", None) or str(error)
        if "allow_pickle" in cause or "Python objects" in cause:
            cause = "It holds pickled objects, which oxinb never loads. Save arrays of numbers or text"
        raise OxinbError(f"Cannot read inputs from '{path}'. {cause.rstrip('.')}. oxinb takes {_FORMS}.") from error


def _numpy_file(path: Path, inputs: Mapping[str, ValueType]) -> Any:
    note_read(path)
    with path.open("rb") as file:
        start = file.read(6)
        file.seek(0)
        if start == b"\x93NUMPY":
            check_input_bytes(path.stat().st_size)
            return np.load(file, allow_pickle=False)
        if not start.startswith(b"PK"):
            raise OxinbError("numpy did not write it.")
        with zipfile.ZipFile(file) as archive:
            check_input_bytes(sum(each.file_size for each in archive.infolist()))
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    if not arrays:
        raise OxinbError("It holds no arrays.")
    in_order = [f"arr_{index}" for index in range(len(inputs))]  # as np.savez names what it is given without names
    return dict(zip(inputs, map(arrays.get, in_order), strict=True)) if list(arrays) == in_order else arrays


def _data_set(folder: Path, inputs: Mapping[str, ValueType]) -> dict[str, Any]:
    """A tensor goes to the input that it names, or else to the one that its file's number counts."""
    files, names = _numbered(folder, r"input_(\d+)\.pb"), list(inputs)
    if not files:
        raise OxinbError(f"{folder.name} has no input_0.pb.")
    if max(files) >= len(names):
        raise OxinbError(
            f"It has input_{max(files)}.pb, but the model has {count(len(names), 'input')}: {quoted(names)}."
        )
    check_input_bytes(sum(file.stat().st_size for file in files.values()))
    note_read(*files.values())
    values: dict[str, Any] = {}
    for number, file in files.items():
        is_list = inputs[names[number]].kind == "sequence"
        stored = (SequenceProto if is_list else TensorProto).FromString(file.read_bytes())
        tensors = list(stored.tensor_values) if isinstance(stored, SequenceProto) else [stored]
        if any(each.data_location == TensorProto.EXTERNAL or not each.data_type for each in tensors):
            raise OxinbError(f"{file.name} does not hold a tensor's values.")
        arrays = [numpy_helper.to_array(each) for each in tensors]
        values[stored.name if stored.name in inputs else names[number]] = arrays if is_list else arrays[0]
    return values


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, each.name, re.IGNORECASE), each) for each in folder.iterdir())
    return dict(sorted((int(match[1]), each) for match, each in matches if match))
