"""How soon the explorer paints, in real JupyterLab, and how fast it switches between measured providers."""

import statistics
import tempfile
from pathlib import Path

import onnx
from playwright.sync_api import Browser

from benchmarks.prediction_speed import long_model
from scripts.browser import Lab, chromium, close_notebook, jupyter_lab, run_cell
from scripts.public_models import PUBLIC_MODELS

# The clock starts when the placement is ready, and stops in the frame after the first box is on the page.
_EXPLORE = """import time, oxinb
from oxinb.widgets import choice, explorer as _
place = choice.place
def timed(*arguments, **options):
    placement = place(*arguments, **options)
    print("ready", time.time() * 1e3)
    return placement
choice.place = timed
oxinb.explore({path!r})"""
_PAINTED = """() => new Promise(done => {
    const look = () => document.querySelector(".oxinb-graph svg :is([data-node], [data-group])")
        ? requestAnimationFrame(() => done(Date.now())) : requestAnimationFrame(look);
    look();
})"""
_SWITCH = """index => new Promise(done => {
    const text = () => document.querySelector(".oxinb-findings").textContent;
    const before = text(), start = performance.now();
    document.querySelectorAll(".oxinb-explorer .widget-toggle-button")[index].click();
    const look = () => text() !== before
        ? requestAnimationFrame(() => done(performance.now() - start)) : requestAnimationFrame(look);
    look();
})"""


def _paint_seconds(lab: Lab, browser: Browser, path: Path) -> float:
    page = lab.notebook(browser, _EXPLORE.format(path=str(path))).page
    run_cell(page, 0)
    painted = page.evaluate(_PAINTED)
    ready = float(page.locator(".jp-OutputArea-output", has_text="ready ").first.inner_text().split()[1])
    close_notebook(page)
    return float(painted - ready) / 1e3


def _switch_milliseconds(lab: Lab, browser: Browser, path: Path) -> float:
    both = """import oxinb
explorer = oxinb.explore({path!r})
explorer._seconds.value = 0.2
for provider in ("cpu", "directml"):
    explorer._settings._provider.value = provider
    assert explorer.measure()
explorer"""
    page = lab.notebook(browser, both.format(path=str(path))).page
    run_cell(page, 0)
    page.evaluate(_PAINTED)
    times = [float(page.evaluate(_SWITCH, turn % 2)) for turn in range(10)]
    close_notebook(page)
    return statistics.median(times)


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder)) as lab, chromium() as browser:
        onnx.save(long_model(20_000), long := Path(folder, "long.onnx"))
        return {
            "piper: first paint, s": _paint_seconds(lab, browser, PUBLIC_MODELS["piper"].fetch()),
            "20,000 nodes: first paint, s": _paint_seconds(lab, browser, long),
            "magika: switching provider, ms": _switch_milliseconds(lab, browser, PUBLIC_MODELS["magika"].fetch()),
        }
