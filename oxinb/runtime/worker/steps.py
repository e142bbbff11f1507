"""Calls that follow each other, with outputs fed back as inputs. The notebook decides what is carried."""

import time
from typing import Any

from .carrying import shape_of


class Stepper:
    """Keeps the feeds and outputs of the last call to a Live or a Relay."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._feeds: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}

    def step(self, feeds: dict[str, Any], carry: dict[str, str], kept: list[str]) -> dict[str, Any]:
        """`feeds` and `carry` are what changes. Of the outputs that are `kept` on the device, only shapes return."""
        changed = feeds | {name: self._outputs[output] for name, output in carry.items()}
        self._feeds |= changed
        start = time.perf_counter()
        self._outputs = self._session.step(self._feeds, set(changed), set(kept))
        elapsed = time.perf_counter() - start
        return {
            "ms": elapsed * 1e3,
            "outputs": {name: value for name, value in self._outputs.items() if name not in kept},
            "shapes": {name: shape_of(value) for name, value in self._outputs.items() if name in kept},
        }
