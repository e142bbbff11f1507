"""How soon the explorer paints, in real JupyterLab, and how fast it switches between measured providers."""

import statistics
import tempfile
import time
from pathlib import Path

import onnx
from playwright.sync_api import Browser

from benchmarks.prediction_speed import long_model
from scripts.browser import Lab, chromium, close_notebook, jupyter_lab, run_cell
from scripts.public_models import PUBLIC_MODELS

# The clock starts when the placement is ready, and stops in the frame after the first box is on the page.
_EXPLORE = """import functools, time, oxinb
from oxinb.widgets import analyses, explorer as _
place = analyses.place
@functools.wraps(place)
def timed(*arguments, **options):
    placement = place(*arguments, **options)
    print("ready", time.time() * 1e3)
    return placement
analyses.place = timed
oxinb.explore({path!r})"""
_PAINTED = """() => new Promise(done => {
    const look = () => document.querySelector(".oxinb-graph svg :is([data-node], [data-group])")
        ? requestAnimationFrame(() => done(Date.now())) : requestAnimationFrame(look);
    look();
})"""
_SWITCH = """index => new Promise(done => {
    const text = () => document.querySelector(".oxinb-answers").textContent;
    const before = text(), start = performance.now();
    document.querySelectorAll(".oxinb-switch button")[index].click();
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


def _open_seconds(lab: Lab, browser: Browser, nodes: int) -> float:
    """From running the cell, so with loading and placing, but not with the imports or the worker's start."""
    onnx.save(long_model(nodes), file := lab.folder / f"{nodes}.onnx")
    page = lab.notebook(browser, "import oxinb; oxinb.explore(); print('warm')", f"oxinb.explore({str(file)!r})").page
    run_cell(page, 0)
    page.locator(".jp-OutputArea-output", has_text="warm").wait_for()
    start = time.time()
    run_cell(page, 1)
    seconds = float(page.evaluate(_PAINTED)) / 1e3 - start
    close_notebook(page)
    return seconds


def _switch_milliseconds(lab: Lab, browser: Browser, path: Path) -> float:
    both = """import oxinb
explorer = oxinb.explore({path!r})
for provider in ("cpu", "directml"):
    explorer._actions.set(oxinb.widgets.html_page.Press("set", "provider", value=provider))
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
        small, large = (_open_seconds(lab, browser, nodes) for nodes in (10_000, 100_000))
        return {
            "10,000 nodes: opening, s": small,
            "100,000 nodes: opening, times as long": large / small,
            "piper: first paint, s": _paint_seconds(lab, browser, PUBLIC_MODELS["piper"].fetch()),
            "20,000 nodes: first paint, s": _paint_seconds(lab, browser, long),
            "magika: switching provider, ms": _switch_milliseconds(lab, browser, PUBLIC_MODELS["magika"].fetch()),
        }
