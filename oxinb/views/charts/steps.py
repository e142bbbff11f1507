"""The chart of a comparison's steps."""

import math
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.analyses.compare import step_findings
from oxinb.analyses.compare.result import Comparison
from oxinb.rows import grouped
from oxinb.views.charts import frame
from oxinb.views.charts.error import ErrorScale
from oxinb.views.charts.latency import finish, timing_caveats
from oxinb.views.palette import FAILED, MUTED, device_colour
from oxinb.wording import shorten


def plot_steps(run: Comparison, ax: Axes | None = None) -> Axes:
    ax = frame.axes_for(ax, 11 if run._steps else 2)
    if not run._steps:
        frame.nothing_to_draw(ax, "The model was run once. Pass steps= and carry= for one that has state.")
        return finish(ax, "There are no steps.", run)
    ax.set_axis_off()
    errors, speeds = (ax.inset_axes((0, bottom, 1, 0.37)) for bottom in (0.63, 0))
    by_provider, devices = grouped(run._steps, lambda row: row.provider), {r.provider: r.ran_on for r in run._latencies}
    tested = [row for row in run._steps if not math.isnan(row.error)]
    scale, reference = ErrorScale(each for row in tested for each in (row.error, row.tolerance)), run._steps[0].provider
    is_language = run._steps[0].token >= 0
    for (label, rows), marker in zip(by_provider.items(), cycle("os^vD")):
        style: dict[str, Any] = {"color": device_colour(devices[label]), "marker": marker, "ms": 4}
        name = f" {shorten(label, 40)}"  # a legend skips labels that start with an underscore
        if own := [row for row in rows if not math.isnan(row.error)]:
            errors.plot([row.step for row in own], scale.position(row.error for row in own), label=name, **style)
        if pair := step_findings.first_other_token(by_provider[reference], rows):
            errors.axvline(pair[0].step, color=FAILED, ls=":", label="first other token")
        timed = rows[is_language:]  # the prompt is another kind of work
        for column, line, words in (("ms", "-", ""), ("on_device_ms", "--", ", state on the device")):
            ms = np.array([getattr(row, column) for row in timed])
            if (ms > 0).any():
                speeds.plot(
                    [row.step for row in timed], 1e3 / ms if is_language else ms, line, label=name + words, **style
                )
    if limits := {} if run._metric else {row.step: row.tolerance for row in tested if row.tolerance > 0}:
        errors.plot(list(limits), scale.position(limits.values()), "--", color=MUTED, label="tolerance")
    scale.apply(errors, "y")
    errors.set_ylabel("error")
    cache = f" (the cache grows to {most:,} positions)" if (most := max(row.cache for row in run._steps)) else ""
    speeds.set(ylabel="tokens per second" if is_language else "ms a step", xlabel=f"step{cache}", ylim=(0, None))
    for each in (errors, speeds):
        each.set_xlim(-0.5, max(row.step for row in run._steps) + 0.5)
        each.xaxis.set_major_locator(MaxNLocator(integer=True))
        each.spines[["top", "right"]].set_visible(False)
        frame.legend(each)
    return frame.finish(ax, run._verdict.text, run, timing_caveats(run))
