"""Keeps an account of each session's memory.

The system counts only the whole process. A worker does one thing at a time, so what that count gains during a session's
own operations is the session's. The runtime's pools never shrink, so the count after a call is the call's peak.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from . import machine, newest
from .store import Store

Operations = dict[str, Callable[..., Any]]

_MOST_READINGS = 2000
_ONLY_FOR_TIMING = ("bind", "time_waits")  # what they take is oxinb's, and no application would
# In a shape's second call the CPU lays out its buffers anew. DirectML has what it needs by then, and all that it may
# gain is a second copy, in the pool of a newer session. Later calls add nothing, unless they leak.
_HOST_ONLY = (0, 1)


@dataclass
class _Account:
    """Amounts are pairs of GPU bytes and host bytes."""

    adapters: set[int]
    held: Any = field(default_factory=lambda: np.zeros(2))
    peak: Any = field(default_factory=lambda: np.zeros(2))
    runs: Counter[int] = field(default_factory=Counter)  # by the hash of the shapes that were fed
    changes: deque[Any] = field(default_factory=lambda: deque(maxlen=_MOST_READINGS))
    blocks: deque[Any] = field(default_factory=lambda: deque(maxlen=_MOST_READINGS))

    def read(self) -> Any:
        """The whole process's amount."""
        local, shared = (sum(machine.video_memory(each)[group] for each in self.adapters) for group in (0, 1))
        return np.array([local, shared + machine.host_memory(beside_gpu=bool(self.adapters))], float)

    def count_run(self, feeds: dict[str, Any]) -> int:
        """Returns how often it had run these shapes before."""
        shapes = hash(tuple((name, getattr(value, "shape", None)) for name, value in feeds.items()))
        self.runs[shapes] += 1
        return self.runs[shapes] - 1

    def add(self, amount: Any) -> None:
        self.held = self.held + amount
        self.peak = np.maximum(self.peak, self.held)


class Meter:
    def __init__(self, store: Store, operations: Operations) -> None:
        self._store, self._plain = store, operations
        self._accounts: dict[int, _Account] = {}

    def operations(self) -> Operations:
        """The same operations with their memory counted, and "memory", which gives a session's account."""
        counted = {name: partial(self._call, name) for name in self._plain if name not in _ONLY_FOR_TIMING}
        own: Operations = {"open": self._open, "link": self._link, "time": self._time, "release": self._release}
        return self._plain | counted | own | {"memory": self._statement}

    def _statement(self, handle: int) -> dict[str, Any] | None:
        """`changes`: what it held after each new shape or step. `blocks`: see `_time`."""
        if not (account := self._accounts.get(handle)):
            return None
        return {
            "peak": account.peak,
            "budget": sum(machine.video_memory(each)[2] for each in account.adapters),
            "changes": np.array(account.changes).reshape(-1, 2),
            "blocks": np.array(account.blocks).reshape(-1, 5),
        }

    def _open(self, handle: int, setup: dict[str, Any], **arguments: Any) -> Any:
        # Neither the device, which the first session would create, nor what others have left belongs to this one.
        adapter = newest.settle(setup)
        newest.expect_another(setup)
        machine.return_free_memory()
        account = _Account({int(adapter)} if adapter.isdigit() else set())
        before = account.read()
        reply = self._plain["open"](handle=handle, setup=setup, **arguments)
        machine.return_free_memory()
        # A session that is made from bytes holds on to them. An application would pass a path.
        held = self._store.model_file(setup).stat().st_size if setup["weights"] else 0
        account.add(account.read() - before - (0, held))
        self._accounts[handle] = account
        return reply

    def _link(self, handle: int, stages: list[Any], **arguments: Any) -> Any:
        parts = [self._accounts[stage[0]] for stage in stages]
        whole = self._accounts[handle] = _Account({adapter for part in parts for adapter in part.adapters})
        whole.add(sum(part.held for part in parts))
        return self._plain["link"](handle=handle, stages=stages, **arguments)

    def _call(self, operation: str, /, **arguments: Any) -> Any:
        call = partial(self._plain[operation], **arguments)
        if not (account := self._accounts.get(arguments.get("handle", -1))):
            return call()
        repeats = account.count_run(arguments["feeds"]) if operation == "run" else 0
        if repeats > 1:
            return call()
        before = account.read()
        reply = call()
        account.add(gained := (account.read() - before) * (_HOST_ONLY if repeats else 1))
        # The reply's arrays are given back once it is sent, so they count towards this peak alone.
        account.add((0, -np.clip(gained[1], 0, _bytes_in(reply))))
        if not repeats:
            account.changes.append(account.held)
        return reply

    def _time(self, handle: int, on_device: bool, **block: Any) -> Any:
        """Notes a block's calls, what the process gained during them, and what it then held."""
        account = self._accounts[handle]
        before = account.read()
        times = self._plain["time"](handle=handle, on_device=on_device, **block)
        if not on_device:
            after = account.read()
            if not account.blocks and account.runs.total() == 1:
                account.add((after - before) * _HOST_ONLY)
            account.blocks.append([len(times) + block["lead_in"], *(after - before), *after])
        return times

    def _release(self, handles: list[int]) -> None:
        for handle in handles:
            self._accounts.pop(handle, None)
        self._plain["release"](handles)


def _bytes_in(reply: Any) -> int:
    return sum(map(_bytes_in, reply.values())) if isinstance(reply, dict) else getattr(reply, "nbytes", 0)
