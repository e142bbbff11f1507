"""Reads inputs from .npy, .npz and .pb files and from ONNX's test_data_set folders. Nothing is unpickled."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SequenceProto, TensorProto, numpy_helper

from oxinb.errors import OxinbError
from oxinb.graph.values import ValueType
from oxinb.model.inputs.formats import (
    Format,
    Value,
    contents,
    files_of,
    format_of,
    formats_in,
    no_inputs_in,
    short_name,
    skipped,
)
from oxinb.model.io.limits import check_input_bytes
from oxinb.paths import note_read
from oxinb.remedies import Remedy
from oxinb.wording import count, quoted

_FORMS = "an .npy, .npz or .pb file, a test_data_set folder or the folder that holds those, pictures or sound"
_INPUT_FILE = r"input_(\d+)\.pb"


def data_sets(path: Path) -> list[Path]:
    """The folder itself if it holds input_N.pb files, or else its test_data_set folders."""
    return [path] if _numbered(path, _INPUT_FILE) else list(_numbered(path, r"test_data_set_?(\d+)").values())


def read_inputs(path: Path, inputs: Mapping[str, ValueType]) -> Iterator[Value]:
    """For each set of inputs found, a dict of arrays by name or one bare array."""
    if not (folders := data_sets(path)):
        if os.path.isdir(path) and Format.ARRAY not in formats_in(path):  # noqa: PTH112 - never raises
            raise no_inputs_in(path, "inputs (test sets, arrays, pictures or sound)")
        files, cuts = files_of(path, Format.ARRAY)
        for file in files:
            with _explained(file):
                found = _lone_tensor(file, inputs) if file.suffix.lower() == ".pb" else _numpy_file(file, inputs)
            yield Value(found, cuts=cuts)
        return
    cuts = skipped(path, [each for each in contents(path) if format_of(each) in (Format.PICTURE, Format.SOUND)])
    for folder in folders:
        with _explained(path):
            found = _data_set(folder, inputs)
        yield Value(found, cuts=cuts)


def read_arrays(path: Path, name: str, inputs: Mapping[str, ValueType]) -> Iterator[Value]:
    """The values of one input, from files that are given under its name."""
    if data_sets(path):
        yield from (_picked(each, name, path) for each in read_inputs(path, inputs))
        return
    files, cuts = files_of(path, Format.ARRAY)
    for file in files:
        with _explained(file):
            found = _tensor(file, inputs[name])[1] if file.suffix.lower() == ".pb" else _numpy_file(file, inputs)
        yield _picked(Value(found, cuts=cuts), name, file)


def _picked(found: Value, name: str, path: Path) -> Value:
    """Of several arrays, the one with the input's name."""
    if not isinstance(arrays := found.array, dict):
        return found
    if name not in arrays and (len(arrays) > 1 or path.is_dir()):
        raise OxinbError(f"'{path}' has no array '{name}', only {quoted(arrays)}.")
    key = name if name in arrays else next(iter(arrays))
    return Value(arrays[key], f"the array '{key}' of {short_name(path)}", found.cuts)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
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
            raise OxinbError(_why_no_arrays(path))
        with zipfile.ZipFile(file) as archive:
            check_input_bytes(sum(each.file_size for each in archive.infolist()))
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    if not arrays:
        raise OxinbError("It holds no arrays.")
    in_order = [f"arr_{index}" for index in range(len(inputs))]  # as np.savez names what it is given without names
    return dict(zip(inputs, map(arrays.get, in_order), strict=True)) if list(arrays) == in_order else arrays


def _why_no_arrays(file: Path) -> str:
    if format_of(file) is Format.TEXT:
        return f"It is text. {Remedy.NAME_THE_INPUT}"
    return "numpy did not write it." if format_of(file) is Format.ARRAY else "Its format is not one that oxinb knows."


def _lone_tensor(file: Path, inputs: Mapping[str, ValueType]) -> dict[str, Any]:
    if numbered := re.fullmatch(_INPUT_FILE, file.name, re.IGNORECASE):
        return _tensors({int(numbered[1]): file}, inputs)
    name, value = _tensor(file, next(iter(inputs.values()), None))
    if name not in inputs and (len(inputs) != 1 or file.name.lower().startswith("output")):
        raise OxinbError(f"Its tensor is named '{name}', and the model's inputs are {quoted(inputs)}.")
    return {name if name in inputs else next(iter(inputs)): value}


def _data_set(folder: Path, inputs: Mapping[str, ValueType]) -> dict[str, Any]:
    if not (files := _numbered(folder, _INPUT_FILE)):
        raise OxinbError(f"{folder.name} has no input_0.pb.")
    return _tensors(files, inputs)


def _tensors(files: Mapping[int, Path], inputs: Mapping[str, ValueType]) -> dict[str, Any]:
    """A tensor goes to the input that it names, or else to the one that its file's number counts."""
    if max(files) >= len(names := list(inputs)):
        raise OxinbError(
            f"It has input_{max(files)}.pb, but the model has {count(len(names), 'input')}: {quoted(names)}."
        )
    check_input_bytes(sum(file.stat().st_size for file in files.values()))
    found = {names[number]: _tensor(file, inputs[names[number]]) for number, file in files.items()}
    takers = [own if own in inputs else counted for counted, (own, _) in found.items()]
    if twice := {name for name in takers if takers.count(name) > 1}:
        raise OxinbError(f"Two of its files are for {quoted(sorted(twice))}, by their tensor's name or their number.")
    return {name: value for name, (_, value) in zip(takers, found.values(), strict=True)}


def _tensor(file: Path, declared: ValueType | None) -> tuple[str, Any]:
    """The name and the value in a .pb file."""
    check_input_bytes(file.stat().st_size)
    note_read(file)
    is_list = declared is not None and declared.kind == "sequence"
    stored = (SequenceProto if is_list else TensorProto).FromString(file.read_bytes())
    tensors = list(stored.tensor_values) if isinstance(stored, SequenceProto) else [stored]
    if any(each.data_location == TensorProto.EXTERNAL or not each.data_type for each in tensors):
        raise OxinbError(f"{file.name} does not hold a tensor's values.")
    arrays = [numpy_helper.to_array(each) for each in tensors]
    return stored.name, arrays if is_list else arrays[0]


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, each.name, re.IGNORECASE), each) for each in contents(folder))
    return dict(sorted((int(match[1]), each) for match, each in matches if match))
