"""Creates, runs and times sessions, each known by the handle that the notebook gave it."""

import time
from typing import Any

import onnxruntime as ort

from . import newest
from .clock import time_block
from .generation import Fixed, Growing, generate
from .graphs import partition
from .live import QUIET, Live, Setup, assignment, session_options
from .relay import Relay
from .steps import Stepper
from .store import Store
from .waits import time_waits


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._live: dict[int, Any] = {}  # each a Live, a Relay or a Fixed
        self._steppers: dict[int, Any] = {}  # each a Stepper or a Growing
        ort.set_default_logger_severity(QUIET)

    def open(self, handle: int, setup: Setup) -> dict[str, Any]:
        live = self._live[handle] = Live(self._store, setup, session_options(self._store, setup))
        newest.created(setup, live.session)
        record = assignment(live.session)
        if "plugin" in setup and setup["provider"] not in {row[0] for row in record or ()}:
            record = partition(self._store, setup, with_weights=False)["assignment"]  # which is complete
        return {"ms": live.create_ms, "providers": None if record is None else sorted({row[0] for row in record})}

    def link(self, handle: int, stages: list[Any], plan: dict[str, Any] | None = None, **whole: list[str]) -> None:
        """Make one relay of open sessions, which give up their own handles. With a `plan`, a decoder of named ones."""
        own: list[Any] = [(self._live.pop(each), *rest) for each, *rest in stages]
        self._live[handle] = Fixed({name: live for live, name in own}, plan) if plan else Relay(own, **whole)

    def run(self, handle: int, feeds: dict[str, Any]) -> dict[str, Any]:
        """Run once, and keep the feeds for `time`."""
        live = self._ready(handle)
        live.feed(feeds)
        start = time.perf_counter()
        values = live.call()
        elapsed = time.perf_counter() - start
        return {"ms": elapsed * 1e3, "outputs": live.outputs(values)}

    def step(self, handle: int, first: bool, **step: Any) -> dict[str, Any]:
        live = self._ready(handle)
        if first:
            self._steppers[handle] = Stepper(live)
        return dict(self._steppers[handle].step(**step))

    def generate(self, handle: int, growing: dict[str, Any] | None = None, **loop: Any) -> dict[str, Any]:
        """A whole generation, so that a token costs no round trip to the notebook."""
        live = self._ready(handle)
        if growing:
            self._steppers[handle] = Growing(live, **growing)
        if not isinstance(live, Fixed):
            return generate(self._steppers[handle], **loop)
        try:
            return generate(live, **loop)
        except ValueError as error:
            if isinstance(error, UnicodeError):  # a message of the runtime's
                raise
            return {"refused": str(error)}

    def time_steps(self, handle: int, values: Any, script: list[tuple[Any, Any]], kept: list[str]) -> dict[str, Any]:
        """Each step's milliseconds, with nothing between them, and the last step's outputs."""
        self._steppers.pop(handle, None)
        stepper, times = Stepper(self._ready(handle)), []
        for keys, carry in script:
            feeds = {name: value for key in keys for name, value in values[key].items()}
            times.append((reply := stepper.step(feeds, carry, kept))["ms"])
        state = {output for _, carry in script for output in carry.values()}
        return {"ms": times, "outputs": {name: each for name, each in reply["outputs"].items() if name not in state}}

    def bind(self, handle: int) -> None:
        self._ready(handle).bind()

    def time(self, handle: int, on_device: bool, **block: Any) -> Any:
        live = self._ready(handle)
        return time_block(live.call_on_device if on_device else live.call, **block)

    def time_waits(self, handle: int, **how: Any) -> dict[str, float]:
        return time_waits(self._ready(handle), **how)

    def release(self, handles: list[int]) -> None:
        for handle in handles:
            self._steppers.pop(handle, None)
            if live := self._live.pop(handle, None):
                live.release()

    def _ready(self, handle: int) -> Any:
        self._live[handle].prepare()
        return self._live[handle]
