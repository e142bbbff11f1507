"""Times what a call on the device waits for. A run returns as soon as its work is submitted."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .live import Live

_FEWEST, _MOST, _LONG_SECONDS = 5, 200, 0.05


def time_waits(live: Live, fed: dict[str, tuple[str, Any]], seconds: float, copies: bool) -> dict[str, float]:
    """Median milliseconds. The inputs are ones, or zeros where they might be indices."""
    feeds = {name: np.full(shape, np.dtype(dtype).kind == "f", dtype) for name, (dtype, shape) in fed.items()}
    binding = live.session.io_binding()

    def upload() -> None:
        for name, value in feeds.items():
            binding.bind_cpu_input(name, value)
        binding.synchronize_inputs()

    def submit() -> None:
        live.session.run_with_iobinding(binding)

    upload()
    for name in live.output_names:
        binding.bind_output(name, "dml")
    times = {"wait": _median(binding.synchronize_outputs, seconds, submit)}
    if copies:
        times |= {"download": _median(binding.copy_outputs_to_cpu, seconds), "upload": _median(upload, seconds)}
    return times


def _median(call: Callable[[], object], seconds: float, before: Callable[[], object] = lambda: None) -> float:
    """The first call is dropped. A long one needs no more than one other."""
    samples: list[float] = []
    while len(samples) < _MOST and sum(samples[1:]) < (seconds if len(samples) > _FEWEST else _LONG_SECONDS):
        before()
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return float(np.median(samples[1:])) * 1e3
