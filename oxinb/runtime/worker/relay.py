"""Several sessions that run as one model, each fed from those before it."""

from typing import Any

from .live import Live


class Relay:
    def __init__(self, stages: list[Live], output_names: list[str]) -> None:
        if any(stage.needs_ort_values for stage in stages):
            raise ValueError("bfloat16 and 8-bit floats cannot be passed between the parts of a routing.")
        self._stages = [(stage, [each.name for each in stage.session.get_inputs()]) for stage in stages]
        self._output_names = output_names
        self._feeds: dict[str, Any] = {}

    def feed(self, feeds: dict[str, Any]) -> None:
        self._feeds = feeds

    def call(self) -> list[Any]:
        values = dict(self._feeds)
        for stage, names in self._stages:
            results = stage.session.run(None, {name: values[name] for name in names if name in values})
            values.update(zip(stage.output_names, results, strict=True))
        return [values[name] for name in self._output_names]

    def outputs(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self._output_names, values, strict=True))

    def prepare(self) -> None:
        for stage, _ in self._stages:
            stage.prepare()

    def release(self) -> None:
        for stage, _ in self._stages:
            stage.release()
