"""Sound files as inputs, for a model that takes samples."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array, Shape, ValueType, numpy_type
from oxinb.model.inputs.formats import Format, Value, files_of, short_name
from oxinb.model.io.limits import MOST_SETS, check_input_bytes
from oxinb.paths import note_read
from oxinb.wording import count

_MOST_CHANNELS = 2
_QUIET = 0.05  # of the loudest piece's level


class Stretches:
    """Keeps sounds of equal length in step when they go to different inputs, as a microphone's and its echo do."""

    def __init__(self) -> None:
        self._files = Counter[str]()
        self._chosen: dict[tuple[int, int], tuple[int, str]] = {}

    def choose(self, name: str, pieces: Array, most: int) -> tuple[int, str]:
        """The first piece to feed of this input's next file, and the input whose sound decided that."""
        self._files[name] += 1
        if (key := (self._files[name], len(pieces))) not in self._chosen:
            self._chosen[key] = _loudest_stretch(pieces, most), name
        return self._chosen[key]


def read_sounds(
    path: Path,
    name: str,
    declared: ValueType,
    shape: Shape,
    free: Collection[int],
    rate: int | None,
    stretches: Stretches,
) -> Iterator[Value]:
    """Each file whole if the length is one of the `free` axes, or else in consecutive pieces of the planned `shape`.

    Without a `rate`, a file keeps its own.
    """
    time, channels = _axes(shape, free)
    if not takes_samples(declared, shape, free):
        raise OxinbError(
            f"Input '{name}' is {declared.name} {list(shape)}, so it takes features and not the mono or stereo "
            f"samples of {short_name(path)}. Put the model's preprocessor_config.json beside it, or compute "
            "the features, such as a log-mel spectrogram, and pass the array."
        )
    files, folder_cuts = files_of(path, Format.SOUND)
    note_read(*files)
    for file in files:
        samples, fed_rate = read_samples(file, 1 if channels is None else shape[channels], rate)
        length = len(samples) if time in free else max(shape[time], 1)
        every = np.pad(samples, ((0, -len(samples) % length), (0, 0))).reshape(-1, length, samples.shape[1])
        (start, leader), cuts = stretches.choose(name, every, most := MOST_SETS // len(files)), folder_cuts
        if len(pieces := every[start : start + most]) < len(every):
            total = len(samples) / fed_rate
            begin, end = (min(at * length / fed_rate, total) for at in (start, start + most))
            which_stretch = "the loudest stretch" if leader == name else f"the same stretch as for '{leader}'"
            stretch = f"{which_stretch}, from {begin:.2f} to {end:.2f} s"
            cuts += (f"Of the {total:.2f} s of {short_name(file)}, only {stretch}, is fed",)
        if is_integer := "int" in declared.name:
            pieces = np.clip(pieces * 32768, -32768, 32767).round()
        words = [
            short_name(file) + (f", of {count(len(files), 'sound')}" if len(files) > 1 else ""),
            "mono" if samples.shape[1] == 1 else "stereo",
            f"at {rate:,} Hz" if rate else f"at its own {fed_rate:,} Hz",
            "16 bits" if is_integer else "-1 to 1",
        ]
        for number, piece in enumerate(pieces, 1):
            which = [] if time in free else [f"piece {number} of {len(pieces)}, each of {length:,} samples"]
            array = _laid_out(piece, shape, time, channels).astype(numpy_type(declared.element), order="C")
            yield Value(array, ", ".join(words + which), cuts)


def takes_samples(declared: ValueType, shape: Shape, free: Collection[int]) -> bool:
    others = [size for at, size in enumerate(shape) if at not in (0, *_axes(shape, free))]
    return bool(shape) and math.prod(others) == 1 and declared.name.startswith(("float", "int16"))


def _axes(shape: Shape, free: Collection[int]) -> tuple[int, int | None]:
    """The axis of the samples, and that of the channels if there is one."""
    last = len(shape) - 1
    narrow = [at for at, size in enumerate(shape) if at not in free and 0 < size <= _MOST_CHANNELS]
    if last < 1:
        return last, None
    if last in narrow and last - 1 not in narrow:
        return last - 1, last
    return last, last - 1 if last - 1 in narrow else None


def _laid_out(piece: Array, shape: Shape, time: int, channels: int | None) -> Array:
    """From [samples, channels] to the input's axes, repeated over its batch."""
    values = piece[:, 0] if channels is None else piece if channels > time else piece.T
    return np.broadcast_to(values, (*shape[: -values.ndim], *values.shape))


def read_samples(file: Path, channels: int, rate: int | None) -> tuple[Array, int]:
    """The file as [samples, channels], and their rate. Another number of channels is mixed, and then repeated."""
    import soundfile
    import soxr

    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            check_input_bytes(sound.frames * sound.channels * 4)
            samples, own_rate = sound.read(dtype="float32", always_2d=True), sound.samplerate
    except (OSError, soundfile.SoundFileError) as error:
        cause = getattr(error, "strerror", None) or "it is not a sound file, or it is damaged"
        raise OxinbError(f"Cannot read the sound '{file}': {cause}.") from error
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if rate and rate != own_rate:
        samples = soxr.resample(samples, own_rate, rate)
    if not samples.size:
        raise OxinbError(f"The sound '{file}' has no samples.")
    return samples, rate or own_rate


def _loudest_stretch(pieces: Array, most: int) -> int:
    """Where the `most` consecutive pieces with the most sound start. A constant offset is no sound."""
    if len(pieces) <= most:
        return 0
    finite = np.nan_to_num(pieces, posinf=0, neginf=0)
    levels = np.abs(finite - np.median(finite)).mean(axis=(1, 2))
    best = int(np.lib.stride_tricks.sliding_window_view(levels, most).sum(axis=1).argmax())
    stretch = levels[best : best + most]
    # The first piece is timed, and is all that some functions feed, so the stretch starts where the sound does.
    return best + int(np.argmax(stretch > _QUIET * stretch.max()))
