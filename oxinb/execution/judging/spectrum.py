"""Scores how alike two sounds are, whatever their phase."""

import math

import numpy as np

from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.roles import says

WINDOW = 1024  # samples: 20 to 60 ms at the usual rates, which is long enough to tell a voice's harmonics apart
_END = WINDOW // 2  # samples at either end
_SHORTEST, _MOST_CHANNELS = 64, 8
_NO_SOUND = r"logit|score|prob|embed|hidden|state|cache|present|feature|token|attention|mel|spec|duration|mask|f0|pitch"
_MOMENT_BANDS, _WHOLE_BANDS = 24, 64  # phase moves energy between narrow bands, unless it is averaged over time
_QUIET_MOMENT, _QUIET_BAND = 0.25, 0.1  # of the sound's level. An error in a quieter part is held against this much
_LOUDNESS = 5  # how much more an error of the whole's level counts: phase cannot change that


def as_waves(name: str, value: object) -> Array | None:
    """Return the value as [clips, channels, samples] with full scale at 1, if it has the form of sound."""
    if not isinstance(value, np.ndarray) or not (is_float(value.dtype) or value.dtype == np.int16):
        return None
    if not value.ndim or not value.size or max(value.shape) < _SHORTEST or says(name, _NO_SOUND):
        return None
    waves = np.atleast_2d(np.moveaxis(value, int(np.argmax(value.shape)), -1))
    waves = waves.reshape(len(waves), -1, waves.shape[-1])
    if waves.shape[1] > _MOST_CHANNELS:
        return None
    return waves.astype(np.float32) / (32768 if value.dtype == np.int16 else 1)


def power(wave: Array, window: int = WINDOW) -> Array:
    """Return one channel's spectrogram, as [frames, frequencies]. Frame n is centred on sample n * window / 4."""
    padded = np.pad(wave.astype(np.float64), window // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[:: window // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(window))) ** 2


def spectrum_db(wanted: Array, got: Array) -> float:
    """Return by how many dB the spectrogram exceeds its error, in the worst moment or band of any channel."""
    pairs = zip(*(side.reshape(-1, side.shape[-1]) for side in (wanted, got)), strict=True)
    return _decibels(max(_error(first, second) for first, second in pairs))


def signal_db(wanted: Array, got: Array) -> float:
    """Return by how many dB the values exceed their error, for an output that is not sound."""
    return _decibels(float(np.linalg.norm(wanted - got) / max(np.linalg.norm(wanted), np.linalg.norm(got))))


def _decibels(error: float) -> float:
    return -20 * math.log10(error) if error else math.inf


def _error(wanted: Array, got: Array) -> float:
    """Return one channel's worst relative error: in a band, in a moment, at either end, or in loudness."""
    if np.array_equal(wanted, got):
        return 0.0
    levels = _level(wanted), _level(got)
    spectra = power(_faded(wanted)), power(_faded(got))
    first, second = (_in_bands(side.mean(axis=0), _WHOLE_BANDS) for side in spectra)
    by_band = _relative(np.abs(first - second), np.maximum(first, second), _QUIET_BAND)
    first, second = (_in_bands(side, _MOMENT_BANDS) for side in spectra)
    gaps = np.maximum(_beyond_neighbours(first, second), _beyond_neighbours(second, first))
    by_moment = _relative(_level(gaps), np.maximum(_level(first), _level(second)), _QUIET_MOMENT)
    ends = (_end_error(wanted[end], got[end], float(max(levels))) for end in (np.s_[:_END], np.s_[-_END:]))
    return max(by_band, by_moment, *ends, float(_LOUDNESS * np.ptp(levels) / max(levels)))


def _end_error(wanted: Array, got: Array, level: float) -> float:
    """Return the error at an end, which the spectrogram fades out. Phase can raise a peak; a click adds energy too."""

    def gap(first: Array, second: Array) -> float:
        return float(abs(first - second) / max(float(first), float(second), _QUIET_MOMENT * level))

    by_level, by_peak = gap(_level(wanted), _level(got)), gap(np.abs(wanted).max(), np.abs(got).max())
    return max(by_level, min(by_peak, 2 * _LOUDNESS * by_level))


def _level(values: Array) -> Array:
    """Return the root mean square along the last axis."""
    return np.asarray(np.sqrt(np.mean(values**2, axis=-1)))


def _relative(gaps: Array, sizes: Array, quiet: float) -> float:
    """Return the largest gap as a share of its size, where no size counts as less than `quiet` times their level."""
    return float((gaps / np.maximum(sizes, quiet * _level(sizes))).max())


def _faded(wave: Array) -> Array:
    """Fade a wave in and out. An abrupt start or end is a click, whose size depends on the phase there."""
    from_an_end = np.minimum(np.arange(len(wave)), np.arange(len(wave))[::-1]) + 1
    return np.asarray(wave * np.sin(np.pi / 2 * np.minimum(from_an_end / min(_END, len(wave) / 4), 1)) ** 2)


def _in_bands(powers: Array, number: int) -> Array:
    """Sum powers into magnitudes, in bands that overlap and that widen with frequency as the ear's do."""
    bins, nearly_even = np.arange(powers.shape[-1]), WINDOW // 16
    centres = np.geomspace(nearly_even, nearly_even + bins[-1], number) - nearly_even
    return np.asarray(np.sqrt(powers @ np.stack([np.interp(bins, centres, band) for band in np.eye(number)], axis=1)))


def _beyond_neighbours(frames: Array, others: Array) -> Array:
    """Return how far each of `others` lies outside the range of its frame and the two beside it.

    The neighbours count because a change of phase can be a small delay.
    """
    near = np.lib.stride_tricks.sliding_window_view(np.pad(frames, ((1, 1), (0, 0)), "edge"), 3, axis=0)
    return np.asarray(np.abs(others - np.clip(others, near.min(axis=-1), near.max(axis=-1))))
