"""An output that is sound: each provider's waveform beside its spectrogram."""

import numpy as np
from matplotlib.axes import Axes

from oxinb.analyses.compare.result import Comparison
from oxinb.execution.judging.spectrum import WINDOW, power
from oxinb.graph.values import Array
from oxinb.views.charts import frame
from oxinb.views.palette import FAILED, device_colour
from oxinb.views.sounds import sounds_at, why_no_sounds
from oxinb.wording import shorten

_RANGE_DB = 80
_COLUMNS = 1000  # of a waveform, so that a long one makes no large SVG


def plot_sounds(run: Comparison, ax: Axes | None = None, rate: int | None = None) -> Axes:
    sounds = sounds_at(run, rate)
    ax = frame.axes_for(ax, 6 * len(sounds.waves) if sounds else 0)
    if sounds is None:
        frame.nothing_to_draw(ax, why_no_sounds(run))
        return frame.finish(ax, run._verdict.text, run)
    ax.set_axis_off()
    waves = {label: np.nan_to_num(wave[0], posinf=0, neginf=0) for label, wave in sounds.waves.items()}
    spectra = {label: 10 * np.log10(power(wave) + 1e-20) for label, wave in waves.items()}
    peak = max(float(np.abs(wave).max()) for wave in waves.values()) or 1
    loudest = max(float(next(iter(spectra.values())).max()), -100)
    step, highest = (1 / sounds.rate, sounds.rate / 2000) if sounds.rate else (1, 0.5)
    devices, height = {row.provider: row.ran_on for row in run._latencies}, 1 / len(waves)
    for row, (label, wave) in enumerate(reversed(waves.items())):
        left, right = (ax.inset_axes((x, (row + 0.24) * height, 0.41, 0.62 * height)) for x in (0.07, 0.58))
        broken = ~np.isfinite(sounds.waves[label][0])
        _waveform(left, wave, broken, step, device_colour(devices.get(label)))
        left.set(ylim=(-1.05 * peak, 1.05 * peak), ylabel="amplitude")
        title = shorten(label, 36) + (", with NaN or Inf in the red parts" if broken.any() else "")
        left.set_title(title, loc="left", fontsize=9, **frame.as_text())
        extent = (-WINDOW / 8 * step, (len(spectra[label]) - 0.5) * WINDOW / 4 * step, 0, highest)
        right.imshow(
            spectra[label].T,
            "magma",
            aspect="auto",
            origin="lower",
            extent=extent,
            vmin=loudest - _RANGE_DB,
            vmax=loudest,
        )
        right.set_ylabel("kHz" if sounds.rate else "cycles a sample")
        for panel in (left, right):
            panel.set_xlim(0, max(map(len, waves.values())) * step)
            panel.set_xlabel("" if row else "seconds" if sounds.rate else "samples")
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize=8)
            for axis in (panel.xaxis, panel.yaxis):
                axis.label.set_fontsize(8)
    channel = "The first channel of " if len(next(iter(sounds.waves.values()))) > 1 else ""
    timing = (
        f"{sounds.rate:,} Hz, from {sounds.rate_source}" if sounds.rate else "The sample rate is unknown: pass rate="
    )
    shown = f"{channel}'{shorten(sounds.output, 40)}' on the first inputs. {timing}. The colours span {_RANGE_DB} dB."
    return frame.finish(ax, run._verdict.text, run, shown)


def _waveform(ax: Axes, wave: Array, broken: Array, step: float, colour: str) -> None:
    """Draw the range of the samples in each column, and mark the columns that have `broken` ones."""
    starts = np.arange(0, len(wave), -(-len(wave) // _COLUMNS))
    low, high = np.minimum.reduceat(wave, starts), np.maximum.reduceat(wave, starts)
    ax.fill_between(starts * step, low, high, color=colour, linewidth=0.5)
    marked = starts[np.logical_or.reduceat(broken, starts)] * step
    ax.vlines(marked, 0, 1, color=FAILED, linewidth=0.8, transform=ax.get_xaxis_transform())
