"""Several sessions that run as one model, each fed from those before it."""

from typing import Any

from .live import Live

Names = dict[str, str]  # the whole's name for each of a stage's own


class Relay:
    def __init__(self, stages: list[tuple[Live, Names, Names]], output_names: list[str]) -> None:
        self._stages, self._output_names = stages, output_names
        self._feeds: dict[str, Any] = {}
        self._values: dict[str, Any] = {}

    def feed(self, feeds: dict[str, Any]) -> None:
        self._feeds = feeds

    def call(self) -> list[Any]:
        self._values = {}
        outputs = self.step(self._feeds, set(self._feeds), set())
        return [outputs[name] for name in self._output_names]

    def step(self, feeds: dict[str, Any], changed: set[str], kept: set[str]) -> dict[str, Any]:
        """A stage whose inputs are as before is not run again, and its outputs are left out: an encoder runs once."""
        first, values = not self._values, self._values
        values.update(feeds)
        for stage, inputs, outputs in self._stages:
            if first or not changed.isdisjoint(inputs.values()):
                fed = {own: values[name] for own, name in inputs.items() if name in values}
                results = stage.step(fed, changed, {own for own, name in outputs.items() if name in kept})
                values.update((name, results[own]) for own, name in outputs.items())
                changed.update(outputs.values())
        return {name: values[name] for name in self._output_names if name in changed}

    def outputs(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self._output_names, values, strict=True))

    def prepare(self) -> None:
        for stage, _, _ in self._stages:
            stage.prepare()

    def release(self) -> None:
        for stage, _, _ in self._stages:
            stage.release()
