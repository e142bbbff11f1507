"""The explorer in a real JupyterLab, driven as a user drives it."""

import json
from dataclasses import dataclass

import onnx
from playwright.sync_api import Page, expect

from scripts.browser import Lab, run_cell, wait_for_kernel
from tests.helpers import parse

expect.set_options(timeout=60_000)
WITH_DIRECTML = "import os, sys, oxinb; usual = dict(os.environ)"
DYNAMIC = "g (float[N, 4] x) => (float[N, 4] y) { s = Sin(x) y = Softmax(s) }"


@dataclass
class Visit:
    page: Page
    lab: Lab

    def run(self, index, source):
        """Starts the cell, and gives its output."""
        cell = f"jupyterapp.shell.currentWidget.content.widgets[{index}].model"
        self.page.evaluate(f"{cell}.outputs.clear(), {cell}.sharedModel.setSource({json.dumps(source)})")
        run_cell(self.page, index)
        return self.page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea-output")

    def explore(self, model, more="", directml=False):
        """With the options open. Without DirectML, two CPU sessions are compared."""
        place = "usual.get('OXINB_DIRECTML_PYTHON', '')" if directml else "sys.executable"
        self.run(
            1, f"os.environ['OXINB_DIRECTML_PYTHON'] = {place}\nexplorer = oxinb.explore({model!r}{more})\nexplorer"
        )
        self.press("Options")
        if not self.find(".oxinb-switch [aria-pressed=false]:text-is('CPU')").count():
            return self.find(".oxinb-options").wait_for()
        self.type("Seconds", "0.1")
        if not directml:
            self.press("CPU")
            self.choose("CPU threads", "1")
        return self.settle()

    def export(self, name, text=DYNAMIC, opset=17):
        onnx.save(parse(text, opset), self.lab.folder / name)
        return name

    def save(self):
        """Saves the notebook, and gives its file."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return self.lab.folder / self.page.evaluate("jupyterapp.shell.currentWidget.context.path")

    def reload(self):
        self.save()
        self.page.reload()
        wait_for_kernel(self.page)

    def find(self, selector):
        return self.page.locator(".oxinb-explorer").locator(selector)

    def control(self, label):
        return self.find(f"label:text-is('{label}') > :is(input, select)")

    def press(self, text, within=""):
        self._acknowledged(self.find(f"{within} button:text-is('{text}'):visible").first.click)

    def tab(self, name):
        self._acknowledged(lambda: self.find(f"[role=tab][data-name={name}]").click(position={"x": 12, "y": 8}))
        expect(self.answer(name)).to_have_attribute("aria-selected", "true")

    def type(self, label, text):
        self.control(label).fill(text)
        self._acknowledged(lambda: self.control(label).press("Enter"))

    def choose(self, label, text):
        self._acknowledged(lambda: self.control(label).select_option(text))

    def upload(self, label, file):
        with self.page.expect_file_chooser() as chooser:
            self.find(f".oxinb-file:has(label:text-is('{label}')) button").click()
        self._acknowledged(lambda: chooser.value.set_files(file))
        self.settle()

    def settle(self):
        expect(self.find("progress")).to_have_count(0)

    def do(self, text, within=""):
        self.press(text, within)
        self.settle()

    def download(self, text, within=""):
        with self.page.expect_download() as started:
            self.press(text, within)
        return started.value.suggested_filename, started.value.path().read_bytes()

    def code(self, source):
        """That of the chosen "version", or of the "advice"."""
        return self.find(f"details[data-name='code {source}'] pre")

    @property
    def version(self):
        return self.find(".oxinb-versions [aria-pressed=true]")

    @property
    def notice(self):
        return self.find(".oxinb-notice")

    def answer(self, tab):
        return self.find(f"[role=tab][data-name={tab}]")

    @property
    def message(self):
        return self.find(".oxinb-message")

    def _acknowledged(self, act):
        drawing = self.find(".oxinb-page > i[hidden]").last
        before = drawing.text_content()
        act()
        expect(drawing).not_to_have_text(before)
