"""Sound files as inputs, for a model that takes samples."""

import math
from pathlib import Path

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array, Shape, ValueType, numpy_type
from oxinb.model.io.limits import MOST_SETS, check_input_bytes
from oxinb.paths import note_read
from oxinb.wording import count, shorten

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".mp3")


def read_sound(
    file: Path, name: str, declared: ValueType, shape: Shape, rate: int | None, *, whole: bool
) -> list[tuple[Array, str]]:
    """The `whole` file, or else its consecutive pieces of the planned `shape`. Without a `rate` it keeps its own."""
    import soundfile
    import soxr

    if not shape or math.prod(shape[1:-1]) != 1 or not declared.name.startswith(("float", "int16")):
        raise OxinbError(
            f"Input '{name}' is {declared.name} {list(shape)}, so it takes features and not the samples of "
            f"'{file.name}'. Compute them, such as a log-mel spectrogram, and pass the array."
        )
    note_read(file)
    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            check_input_bytes(sound.frames * sound.channels * 4)
            samples, own_rate = sound.read(dtype="float32", always_2d=True).mean(axis=1), sound.samplerate
    except (OSError, soundfile.SoundFileError) as error:
        cause = getattr(error, "strerror", None) or "it is not a sound file, or it is damaged"
        raise OxinbError(f"Cannot read the sound '{file}': {cause}.") from error
    if rate and rate != own_rate:
        samples = soxr.resample(samples, own_rate, rate)
    if not samples.size:
        raise OxinbError(f"The sound '{file}' has no samples.")
    length = samples.size if whole else max(shape[-1], 1)
    pieces = np.pad(samples, (0, -samples.size % length)).reshape(-1, length)[:MOST_SETS]
    if is_integer := "int" in declared.name:
        pieces = np.clip(pieces * 32768, -32768, 32767).round()
    at = f"at {rate:,} Hz" if rate else f"at its own {own_rate:,} Hz"
    cut = "" if whole else f", in {count(len(pieces), 'piece')} of {length:,} samples"
    how = f"'{shorten(file.name, 40)}', mono, {at}, {'16 bits' if is_integer else '-1 to 1'}{cut}"
    return [(np.broadcast_to(each, (*shape[:-1], length)).astype(numpy_type(declared.element)), how) for each in pieces]
