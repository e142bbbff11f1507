"""The timing loop."""

import gc
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_LOOK_SECONDS = 0.016  # Windows counts CPU time in steps of 15.6 ms
_MOST_LOOKS = 20


def time_block(call: Callable[[], object], seconds: float, pace: float, lead_in: bool) -> Any:
    """Call for `seconds` and at least once, at most every `pace` seconds. Returns each call's milliseconds."""
    clock = time.perf_counter
    samples: list[float] = []
    gc.disable()
    try:
        start = clock()
        if lead_in:  # wakes the threads and fills the caches
            call()
        deadline = clock() + seconds
        while not samples or clock() < deadline:
            if pace:
                time.sleep(max(0, start + pace - clock()))
            start = clock()
            call()
            samples.append(clock() - start)
    finally:
        gc.enable()
    return np.array(samples) * 1e3


def rest() -> None:
    """Wait until the process is idle, which it is once the last session's threads have stopped spinning."""
    for _ in range(_MOST_LOOKS):
        before = time.process_time()
        time.sleep(_LOOK_SECONDS)
        if time.process_time() - before < _LOOK_SECONDS / 4:
            return
