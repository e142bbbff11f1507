"""Several sessions that run as one model, each fed from those before it."""

from typing import Any

import onnxruntime as ort

from .carrying import is_filled
from .live import Live

Names = dict[str, str]  # the whole's name for each of a stage's own


class Relay:
    """Of a pair of decoders, the stage that is "first" runs while the `cache` is empty, and the "later" one after."""

    def __init__(self, stages: list[tuple[Live, Names, Names, str]], output_names: list[str], cache: list[str]) -> None:
        self._stages, self._output_names, self._cache = stages, output_names, cache
        self._feeds: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._fetched: dict[str, tuple[Any, Any]] = {}  # a value on the device, and its copy

    def feed(self, feeds: dict[str, Any]) -> None:
        self._feeds = feeds

    def call(self) -> dict[str, Any]:
        self._values = {}
        return self.step(self._feeds, set(self._feeds), set())

    def step(self, feeds: dict[str, Any], changed: set[str], kept: set[str]) -> dict[str, Any]:
        """A stage whose inputs are as before is not run again, and its outputs are left out: an encoder runs once."""
        first, values = not self._values, self._values
        values.update(feeds)
        turn = "later" if any(is_filled(values[name]) for name in self._cache) else "first"
        for stage, inputs, outputs, when in self._stages:
            if when in ("", turn) and (first or not changed.isdisjoint(inputs.values())):
                read = values.__getitem__ if stage.is_on_directml else self._on_host
                fed = {own: read(name) for own, name in inputs.items() if name in values}
                results = stage.step(fed, changed, {own for own, name in outputs.items() if name in kept})
                values.update((name, results[own]) for own, name in outputs.items())
                changed.update(outputs.values())
        return {name: values[name] for name in self._output_names if name in changed}

    def _on_host(self, name: str) -> Any:
        """Fetch a value that DirectML has kept, once. Only a copy through a session works on every adapter."""
        if not isinstance(value := self._values[name], ort.OrtValue):
            return value
        if name not in self._fetched or self._fetched[name][0] is not value:
            binding = next(stage for stage, *_ in self._stages if stage.is_on_directml).session.io_binding()
            binding.bind_ortvalue_output(name, value)
            self._fetched[name] = value, binding.copy_outputs_to_cpu()[0]
        return self._fetched[name][1]

    def outputs(self, values: dict[str, Any]) -> dict[str, Any]:
        return values

    def prepare(self) -> None:
        for stage, *_ in self._stages:
            stage.prepare()

    def release(self) -> None:
        for stage, *_ in self._stages:
            stage.release()
