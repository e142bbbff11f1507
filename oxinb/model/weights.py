"""A model's external data: checked and copied without ever being held in memory."""

import os
from pathlib import Path

from onnx import ModelProto, StringStringEntryProto, TensorProto

from oxinb.errors import OxinbError
from oxinb.model import walk
from oxinb.model.identity import text
from oxinb.model.parsing import LFS_POINTER
from oxinb.model.values import ValueType
from oxinb.paths import atomic_write

_ALIGNMENT = 4096  # so that the runtime can map the file
_CHUNK_BYTES = 2**24


def locations(model: ModelProto) -> list[tuple[TensorProto, StringStringEntryProto]]:
    """Each external tensor with the entry that names its file."""
    external = (each for each in walk.stored_tensors(model) if each.data_location == TensorProto.EXTERNAL)
    return [(each, entry) for each in external for entry in each.external_data if entry.key == "location"]


def resolve_weights(model: ModelProto, model_file: Path | None) -> Path | None:
    """Return the one folder that holds the external data, and make `model` name its files from there."""
    external = locations(model)
    if not external:
        return None
    if model_file is None:
        raise OxinbError(
            f"Its weights are in the separate file '{text(external[0][1].value)}', which cannot be found "
            "without the model's folder. Load the model by its path."
        )
    folder = model_file.parent.resolve()
    files = {name: Path(os.path.realpath(folder / name)) for name in {text(e.value) for _, e in external}}
    behind_links = model_file.resolve().parent
    # In the hub's cache the model and its data are both links into one folder of blobs.
    if behind_links != folder and all(file.parent == behind_links for file in files.values()):
        folder = behind_links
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


def copy_weights(model: ModelProto, folder: Path, data_file: Path) -> None:
    """Gather the external data that `model` uses in one new file, and make `model` name that."""
    with atomic_write(data_file) as partial, partial.open("wb") as out:
        for tensor, entry in locations(model):
            start, end = _extent(tensor)
            out.seek(-out.tell() % _ALIGNMENT, os.SEEK_CUR)
            place = {"location": data_file.name, "offset": out.tell(), "length": end - start}
            with (folder / entry.value).open("rb") as source:
                source.seek(start)
                for offset in range(start, end, _CHUNK_BYTES):
                    out.write(source.read(min(_CHUNK_BYTES, end - offset)))
            del tensor.external_data[:]
            tensor.external_data.extend(StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())


def _checked_size(name: str, file: Path, folder: Path) -> int:
    if not file.is_relative_to(folder):
        raise OxinbError(
            f"It names a weights file outside its own folder ('{name}'), which could be any file of yours. "
            "Keep the weights beside the model, under a relative name."
        )
    if not file.is_file():
        raise OxinbError(f"Its weights file '{name}' is missing. Put it beside the model.")
    with file.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise OxinbError(f"Its weights file '{name}' is a Git LFS pointer. Run 'git lfs pull'.")
    return file.stat().st_size


def _extent(tensor: TensorProto) -> tuple[int, int]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    try:
        start = int(fields.get("offset", 0))
        return start, start + int(fields.get("length") or ValueType.of_stored(tensor).bytes or 0)
    except ValueError as error:
        raise OxinbError(f"The position of weight '{tensor.name}' in its file is not a number.") from error
