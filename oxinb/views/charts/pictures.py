"""An output that is a picture: both sides, and their difference."""

import numpy as np
from matplotlib.axes import Axes

from oxinb.analyses.compare.result import Comparison
from oxinb.views.charts import frame
from oxinb.wording import shorten


def plot_pictures(run: Comparison, ax: Axes | None = None) -> Axes:
    pairs = run._pictures
    aspect = pairs[0].reference.shape[0] / pairs[0].reference.shape[1] if pairs else 0
    ax = frame.axes_for(ax, len(pairs) * 9 * min(aspect, 1.3))
    if not pairs:
        saved = (
            "A saved run holds no pictures." if run.provenance.recorded else "No output that was tested is a picture."
        )
        frame.nothing_to_draw(ax, saved)
        return frame.finish(ax, run._verdict.text, run)
    ax.set_axis_off()
    for row, pair in enumerate(reversed(pairs)):
        wanted, got = (
            np.nan_to_num(each.astype(np.float32), posinf=0, neginf=0) for each in (pair.reference, pair.actual)
        )
        low, span, gaps = wanted.min(), np.ptp(wanted) or 1, np.abs(got - wanted).max(axis=-1)
        broken = (np.isfinite(pair.reference) != np.isfinite(pair.actual)).any(axis=-1)
        panels = {
            run._latencies[0].provider: ((wanted - low) / span, "gray"),
            pair.provider: ((got - low) / span, "gray"),
            f"difference, up to {gaps.max():.2g}" + ", and NaN" * bool(broken.any()): (
                np.where(broken, 1, gaps / (gaps.max() or 1)),
                "magma",
            ),
        }
        for column, (title, (values, colours)) in enumerate(panels.items()):
            panel = ax.inset_axes((column / 3, row / len(pairs), 0.32, 0.9 / len(pairs)))
            panel.imshow(np.clip(values, 0, 1).squeeze(), colours, vmin=0, vmax=1)
            panel.set_title(shorten(title, 36), fontsize=9, **frame.as_text())
            panel.set_axis_off()
    shown = f"'{shorten(pairs[0].output, 40)}' on the first inputs. Both sides are scaled to the reference's range."
    return frame.finish(ax, run._verdict.text, run, shown)
