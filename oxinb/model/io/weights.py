"""A model's external data: checked and copied without ever being held in memory."""

import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, StringStringEntryProto, TensorProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import text
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import SMALL_ELEMENTS, ValueType, type_name
from oxinb.model.io.parsing import HEAD_BYTES, LFS_POINTER, WEB_PAGE

_ALIGNMENT = 4096  # so that the runtime can map the file
_CHUNK_BYTES = 2**24
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4e2m1": 4, "int2": 2, "uint2": 2}
_SIZED_BY_FLOATS = ("Range", "Resize", "Upsample")


def relative_name(location: str) -> str:
    """A weights file's name, refused before any file system is asked if it leaves the model's folder."""
    path = PureWindowsPath(name := text(location))  # takes both separators
    if path.anchor or Path(os.path.normpath(path.as_posix())).parts[:1] == ("..",) or "\0" in name:
        raise _outside(name)
    return path.as_posix()


def resolve_weights(model: ModelProto, model_file: Path | None) -> Path | None:
    """Return the one folder that holds the external data, and make `model` name its files from there."""
    external = walk.external_tensors(model)
    if not external:
        return None
    if model_file is None:
        raise OxinbError(
            f"Its weights are in the separate file '{text(external[0][1].value)}', which cannot be found "
            "without the model's folder. Load the model by its path."
        )
    folder = model_file.parent.resolve()
    files = {
        name: Path(os.path.realpath(folder / relative_name(name))) for name in {text(e.value) for _, e in external}
    }
    behind_links = model_file.resolve().parent
    # In the hub's cache the model and its data are both links into one folder of blobs.
    if behind_links != folder and all(file.parent == behind_links for file in files.values()):
        folder = behind_links
    elif cache := _hub_cache_holding(files.values(), folder):
        folder = cache
    sizes = {name: _checked_size(name, file, folder) for name, file in files.items()}
    for tensor, entry in external:
        name = text(entry.value)
        if (needed := _extent(tensor)[1]) > sizes[name]:
            raise OxinbError(
                f"Its weights file '{name}' is too short: {sizes[name]:,} bytes, where at least {needed:,} "
                "are expected. Download it again."
            )
        entry.value = files[name].relative_to(folder).as_posix()
    return folder


def embed_sizes(model: ModelProto, folder: Path) -> None:
    """Bring in the small external tensors that hold shapes and axes, which shape inference cannot read from a file."""
    scales = {name for node in walk.every_node(model) if node.op_type in _SIZED_BY_FLOATS for name in node.input}
    for tensor, entry in walk.external_tensors(model):
        start, end = _extent(tensor)
        holds_sizes = tensor.data_type in (TensorProto.INT64, TensorProto.INT32) or tensor.name in scales
        if holds_sizes and end - start <= SMALL_ELEMENTS * 4:
            with (folder / entry.value).open("rb") as source:
                source.seek(start)
                tensor.raw_data = source.read(end - start)
            tensor.ClearField("data_location")
            del tensor.external_data[:]


def is_stored(tensor: TensorProto, folder: Path, data: memoryview) -> bool:
    """Whether an external tensor's file holds just these bytes for it."""
    start, end = _extent(tensor)
    with (folder / next(each.value for each in tensor.external_data if each.key == "location")).open("rb") as source:
        source.seek(start)
        return end - start == len(data) and all(
            source.read(len(chunk := data[offset : offset + _CHUNK_BYTES])) == bytes(chunk)
            for offset in range(0, len(data), _CHUNK_BYTES)
        )


def copy_weights(model: ModelProto, folder: Path, data_file: Path) -> None:
    """Gather the external data that `model` uses in one new file, and make `model` name that."""
    with data_file.open("wb") as out:
        for tensor, entry in walk.external_tensors(model):
            out.seek(-out.tell() % _ALIGNMENT, os.SEEK_CUR)
            offset = out.tell()
            out.writelines(_chunks(tensor, folder / entry.value))
            _point(tensor, location=data_file.name, offset=offset, length=out.tell() - offset)
        out.truncate()


def content_hash(graph: ModelGraph) -> str:
    """The same for a model whatever its files are called, and whether its weights are inside or beside it."""
    if isinstance(graph, StagedGraph):
        parts = [(content_hash(each.graph), each.inputs, each.outputs) for each in graph.parts]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
    proto = graph.edit()
    for tensor in walk.stored_tensors(proto):
        file = next((each.value for each in tensor.external_data if each.key == "location"), "")
        digest = hashlib.sha256(tensor.raw_data)
        for chunk in _chunks(tensor, graph.weights_folder / file) if file and graph.weights_folder else ():
            digest.update(chunk)
        tensor.ClearField("raw_data")
        tensor.ClearField("data_location")
        _point(tensor, checksum=digest.hexdigest())
    return graph.derive(proto).digest


def _point(tensor: TensorProto, **place: object) -> None:
    del tensor.external_data[:]
    tensor.external_data.extend(StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())


def _chunks(tensor: TensorProto, file: Path) -> Iterator[bytes]:
    start, end = _extent(tensor)
    try:
        with file.open("rb") as source:
            source.seek(start)
            for offset in range(start, end, _CHUNK_BYTES):
                yield source.read(min(_CHUNK_BYTES, end - offset))
            if source.tell() < end:
                raise OxinbError(f"The weights file '{file.name}' has changed. Load the model again.")
    except OSError as error:
        raise OxinbError(f"Cannot read the weights file '{file}': {error.strerror}.") from error


def _hub_cache_holding(files: Collection[Path], folder: Path) -> Path | None:
    """The hub's large blobs link on into a store that its repositories share, each file in a subfolder by hash."""
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith(("models--", "datasets--", "spaces--")):
            own, shared = snapshots.with_name("blobs"), snapshots.parent.with_name("blobs")
            if all(file.parent == own or file.parent.parent == shared for file in files):
                return shared.parent
    return None


def _outside(name: str) -> OxinbError:
    return OxinbError(
        f"It names a weights file outside its own folder ('{name}'), which could be any file of yours. "
        "Keep the weights beside the model, under a relative name."
    )


def _checked_size(name: str, file: Path, folder: Path) -> int:
    if not file.is_relative_to(folder):
        raise _outside(name)
    if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises on an impossible name
        raise OxinbError(f"Its weights file '{name}' is missing. Put it beside the model.")
    try:
        with file.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    except OSError as error:
        raise OxinbError(f"Its weights file '{name}' cannot be read: {error.strerror}.") from error
    if LFS_POINTER.match(head):
        raise OxinbError(f"Its weights file '{name}' is a Git LFS pointer. Run 'git lfs pull'.")
    if WEB_PAGE.match(head):
        raise OxinbError(f"Its weights file '{name}' is an HTML page. Download it again.")
    return file.stat().st_size


def _extent(tensor: TensorProto) -> tuple[int, int]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    stored, bits = ValueType.of_stored(tensor), _PACKED_BITS.get(type_name(tensor.data_type), 8)
    try:
        start, length = int(fields.get("offset") or 0), int(fields.get("length") or -(-(stored.bytes or 0) * bits // 8))
        if min(start, length) < 0:
            raise ValueError("negative")
    except ValueError as error:
        raise OxinbError(f"The position of weight '{text(tensor.name)}' in its file is not a whole number.") from error
    return start, start + length
