"""Takes the README's screenshot. Given a folder, takes those of three models in each theme and size instead."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, Page, expect

from scripts.browser import Lab, chromium, close_notebook, jupyter_lab, run_cell
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
_README_SIZE, _SIZES = (1280, 800), ((1024, 768), (1440, 900))
_RUN = "[data-action=start][data-name=run]"
_FIXING = (
    "[data-action=start][data-name=advice]",
    "[role=tab][data-name=change]",
    "[data-action=apply][data-name=lower-opset]",
    "[data-action=version]",
    "[role=tab][data-name=where]",
)


def _theme(page: Page, name: str) -> None:
    page.evaluate(f"void jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {name}'}})")
    page.wait_for_timeout(2500)


def _opened(lab: Lab, browser: Browser, name: str, *controls: str) -> Page:
    """`name` is that of a sample or of a public model. Each control is a selector, and is clicked in turn."""
    if not name.startswith("sample:"):
        model, name = {**PUBLIC_MODELS, **MORE_MODELS}[name], f"{name}.onnx"
        (lab.folder / name).write_bytes(model.fetch().read_bytes())
    page = lab.notebook(browser, f"import oxinb\noxinb.explore('{name}')").page
    page.set_default_timeout(600_000)
    run_cell(page, 0)
    explorer = page.locator(".oxinb-explorer")
    drawing = explorer.locator(".oxinb-page > i[hidden]")
    drawing.nth(1).wait_for(state="attached")
    for control in controls:
        before = drawing.first.text_content() or ""
        explorer.locator(control).first.click()
        expect(drawing.first).not_to_have_text(before, timeout=60_000)
        explorer.locator("progress").wait_for(state="detached")
    return page


def _shoot(page: Page, width: int, height: int, file: Path) -> None:
    page.set_viewport_size({"width": width, "height": height})
    page.wait_for_timeout(1000)
    page.screenshot(path=file)


def main(folder: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch, jupyter_lab(Path(scratch)) as lab, chromium() as browser:
        if not folder:
            _shoot(
                page := _opened(lab, browser, "sample:cnn_opset22", *_FIXING), *_README_SIZE, PICTURES / "explorer.png"
            )
            close_notebook(page)
        for name in ("piper", "ocr_detector", "distilgpt2") if folder else ():
            page = _opened(lab, browser, name, _RUN)
            for theme in ("Dark", "Light"):
                _theme(page, theme)
                for width, height in _SIZES:
                    _shoot(page, width, height, Path(folder, f"{name}-{theme}-{width}.png"))
            close_notebook(page)


if __name__ == "__main__":
    main(*sys.argv[1:])
