"""The controls that pick a model."""

import os
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from oxinb.model.io.sources import sample_names
from oxinb.model.model import Model, load
from oxinb.paths import unquoted
from oxinb.results.result import RECORDED, Result, load_run, recording_names
from oxinb.widgets.upload import Upload

Opener = Callable[[], Model | Result]


def open_address(address: Any) -> Model | Result:
    if isinstance(address, Result):
        return address
    text = unquoted(address) if isinstance(address, str | os.PathLike) else ""
    return load_run(text) if text.lower().endswith(".oxinb") or text.startswith(RECORDED) else load(address)


class Picker:
    def __init__(self, picked: Callable[[Opener], None]) -> None:
        self._picked = picked
        self._listed: dict[str, str] = {name: f"sample:{name}" for name in sample_names()}
        self._listed |= {f"recorded: {name}": RECORDED + name for name in recording_names()}
        self._samples = widgets.Dropdown(options=["Samples…", *self._listed], layout={"width": "130px"})
        self._address = widgets.Text(
            placeholder="A path, hf://ORG/REPO/PATH or a saved .oxinb file",
            continuous_update=False,
            layout={"flex": "1 1 200px"},
        )
        self._shown = ""
        self._samples.observe(self._sample_chosen, "value")
        self._address.observe(self._address_typed, "value")
        self.controls = [widgets.Label("Model"), self._address, self._samples, Upload(self._uploaded)]

    def show(self, address: str) -> None:
        self._shown = self._address.value = address

    def _sample_chosen(self, change: Any) -> None:
        if change.new in self._listed:
            self._picked(lambda: open_address(self._listed[change.new]))
            self._samples.index = 0

    def _address_typed(self, change: Any) -> None:
        if change.new.strip() and change.new != self._shown:
            self._picked(lambda: open_address(change.new))

    def _uploaded(self, name: str, data: bytes) -> None:
        def open_upload() -> Model:
            model = load(data)
            model.name = name
            return model

        self._picked(open_upload)
