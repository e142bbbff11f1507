"""What a file or folder of inputs holds, going by the files' names."""

import os
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from oxinb.errors import OxinbError
from oxinb.model.io.limits import MOST_SETS
from oxinb.paths import PathLike, unquoted, user_path
from oxinb.wording import count, quoted, shorten


class Format(StrEnum):
    PICTURE = "picture"
    SOUND = "sound"
    TEXT = "text"
    ARRAY = "array"


class Value(NamedTuple):
    """One value for an input. `how` says what was done to make it, and each of `cuts` what is not fed."""

    array: Any
    how: str = ""
    cuts: tuple[str, ...] = ()


_SUFFIXES = {
    Format.PICTURE: ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .avif .ppm .pgm",
    Format.SOUND: ".wav .wave .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .au .caf .w64",
    Format.TEXT: ".txt .md .csv .tsv .json",
    Format.ARRAY: ".npy .npz .pb",
}
_UNREAD_SUFFIXES = {
    "Convert the picture to PNG or JPEG.": ".heic .heif .jxl .svg .dng .cr2 .nef .arw .exr .dcm .psd",
    "Convert the sound to WAV or FLAC.": ".m4a .aac .wma .amr",
    "Save the video's frames as pictures, or its sound as WAV.": ".mp4 .mov .avi .mkv .webm",
    "Save the document as plain text.": ".doc .docx .rtf .odt .pdf",
    "Save its arrays with numpy.savez.": ".pt .pth .pkl .pickle .safetensors .h5 .mat .xlsx",
}
_FORMATS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_REMEDIES = {suffix: remedy for remedy, suffixes in _UNREAD_SUFFIXES.items() for suffix in suffixes.split()}
_CLUTTER = ("thumbs.db", "desktop.ini")


def format_of(file: Path) -> Format | None:
    return _FORMATS.get(file.suffix.lower())


def has_known_suffix(file: Path) -> bool:
    return file.suffix.lower() in _FORMATS or file.suffix.lower() in _REMEDIES


def check_format(file: Path) -> None:
    """Refuse a file of a usual format that oxinb has no reader for."""
    if remedy := _REMEDIES.get(file.suffix.lower()):
        raise OxinbError(f"Cannot read '{file}': oxinb does not read {file.suffix.lower()} files. {remedy}")


def input_path(given: PathLike) -> Path:
    """pathlib takes empty text, as from a variable that was never set, for the current folder."""
    if not unquoted(given):
        raise OxinbError("The path for the inputs is empty. For the current folder, write '.'.")
    return user_path(given)


def contents(folder: Path) -> list[Path]:
    """A folder's entries by name, less those that Windows and macOS leave there. A file has none."""
    try:
        entries = sorted(folder.iterdir()) if os.path.isdir(folder) else []  # noqa: PTH112 - never raises
    except OSError as error:
        raise OxinbError(f"Cannot read the folder '{folder}': {error.strerror}.") from error
    return [each for each in entries if not each.name.startswith(".") and each.name.lower() not in _CLUTTER]


def formats_in(path: Path) -> set[Format]:
    """The format of a file, or those of a folder's files."""
    return {kind for each in contents(path) or [path] if (kind := format_of(each))}


def files_of(path: Path, kind: Format) -> tuple[list[Path], tuple[str, ...]]:
    """The file itself, or a folder's first files of this format; and what that leaves out."""
    if not os.path.isdir(path):  # noqa: PTH112
        check_format(path)
        return [path], ()
    entries = contents(path)
    if not (files := [each for each in entries if format_of(each) is kind]):
        raise no_inputs_in(path, f"{kind} files")
    cuts = skipped(path, [each for each in entries if format_of(each) is not kind])
    if len(files) > MOST_SETS:
        cuts = (f"Only the first {MOST_SETS} of the {len(files):,} {kind} files in {short_name(path)} are fed", *cuts)
    return files[:MOST_SETS], cuts


def no_inputs_in(folder: Path, wanted: str) -> OxinbError:
    """The error for a folder with nothing to feed, which says what it holds instead."""
    entries = contents(folder)
    held = f", only {quoted((shorten(each.name, 40) for each in entries), most=3)}" if entries else ""
    suffix = next((each.suffix.lower() for each in entries if each.suffix.lower() in _REMEDIES), None)
    remedy = f" oxinb does not read {suffix} files. {_REMEDIES[suffix]}" if suffix else ""
    return OxinbError(f"The folder '{folder}' holds no {wanted}{held}.{remedy}")


def skipped(folder: Path, entries: Collection[Path]) -> tuple[str, ...]:
    """A sentence on the entries of a folder that are not read, if there are any."""
    names = quoted((shorten(each.name, 40) for each in entries), most=3)
    others = count(len(entries), "other entry", "other entries")
    return (f"Skipped {others} of {short_name(folder)}: {names}",) if entries else ()


def short_name(file: Path) -> str:
    """Quoted, and without its folder: descriptions go into reports."""
    return f"'{shorten(file.absolute().name, 40)}'"
