"""Moves a model's large weights to a temporary file, so that copies of its graph are cheap to make and to send."""

import hashlib
import os
import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, external_data_helper

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph

_LARGE_TENSOR, _WORTH_IT = 2**14, 2**23  # bytes
_ALIGNMENT = 2**16  # at which Windows can map a file


class DetachedWeights:
    """A folder of weights, which lasts as long as this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="oxinb-weights-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    @classmethod
    def suits(cls, graph: ModelGraph) -> bool:
        """Whether the graph holds many weights, and all of them itself."""
        return not graph.weight_files and _held_bytes(graph.proto) >= _WORTH_IT

    def detach(self, graph: ModelGraph) -> ModelGraph:
        """Return the graph with the large weights that it holds moved here. The argument is not changed."""
        if _held_bytes(graph.proto) < _WORTH_IT:
            return graph
        proto, digest, partial = graph.edit(), hashlib.sha256(), self.folder / "partial"
        moved = [initializer for initializer in proto.graph.initializer if _size(initializer) >= _LARGE_TENSOR]
        try:
            with partial.open("wb") as file:
                for tensor in moved:  # with those that are here already, so that a worker is sent one file
                    external = tensor.data_location == TensorProto.EXTERNAL
                    data = _read(tensor, self.folder) if external else tensor.raw_data
                    point_to_file(tensor, offset=append_aligned(file, data), length=len(data))
                    digest.update(data)
            name = partial.replace(self.folder / f"{digest.hexdigest()[:32]}.data").name
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OxinbError(f"Cannot write to the temporary folder '{self.folder}': {error.strerror}.") from error
        for tensor in moved:
            tensor.external_data.add(key="location", value=name)
        light = ModelProto.FromString(proto.SerializeToString())  # frees the memory that the weights had
        return replace(graph, proto=light, weights_folder=self.folder)

    def attach(self, graph: ModelGraph) -> ModelGraph:
        """Return the graph with all its weights inside it again."""
        if not graph.weight_files:
            return graph
        proto = graph.edit()
        external_data_helper.load_external_data_for_model(proto, str(self.folder))
        return replace(graph, proto=proto, weights_folder=None)


def _size(tensor: TensorProto) -> int:
    if tensor.data_location == TensorProto.EXTERNAL:
        return external_data_helper.ExternalDataInfo(tensor).length or 0
    return tensor.ByteSize() if tensor.HasField("raw_data") else 0


def _held_bytes(proto: ModelProto) -> int:
    sizes = (_size(tensor) for tensor in proto.graph.initializer if tensor.data_location != TensorProto.EXTERNAL)
    return sum(size for size in sizes if size >= _LARGE_TENSOR)


def _read(tensor: TensorProto, folder: Path) -> bytes:
    place = external_data_helper.ExternalDataInfo(tensor)
    with (folder / place.location).open("rb") as file:
        file.seek(place.offset or 0)
        return file.read(place.length)


def append_aligned(file: BinaryIO, data: bytes, alignment: int = _ALIGNMENT) -> int:
    """Write `data` at the next multiple of `alignment`, and return that offset."""
    offset = file.seek(-file.tell() % alignment, os.SEEK_CUR)
    file.write(data)
    return offset


def point_to_file(tensor: TensorProto, **place: int | str) -> None:
    """Replace a tensor's data by where it is: its `location`, `offset` and `length`."""
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
