"""Times what a call on the device waits for. A run returns as soon as its work is submitted."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .live import Live

_FEWEST, _MOST, _LONG_SECONDS = 5, 200, 0.05


def time_waits(live: Live, fed: dict[str, tuple[str, Any]], seconds: float, copies: bool) -> dict[str, float]:
    """Median milliseconds. The inputs are the last run's, or else ones, or zeros where they might be indices."""
    made_up = {name: np.full(shape, np.dtype(dtype).kind == "f", dtype) for name, (dtype, shape) in fed.items()}
    feeds = made_up | live.feeds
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
    times = _medians(seconds, submit=submit, wait=binding.synchronize_outputs)
    if copies:
        times |= _medians(seconds, download=binding.copy_outputs_to_cpu) | _medians(seconds, upload=upload)
    return times


def _medians(seconds: float, **calls: Callable[[], object]) -> dict[str, float]:
    """They are called in turn. The first round is dropped, and a long one needs no more than one other."""
    rounds: list[list[float]] = []
    while len(rounds) < _MOST and sum(map(sum, rounds[1:])) < (seconds if len(rounds) > _FEWEST else _LONG_SECONDS):
        rounds.append([])
        for call in calls.values():
            start = time.perf_counter()
            call()
            rounds[-1].append(time.perf_counter() - start)
    return dict(zip(calls, (np.median(rounds[1:], axis=0) * 1e3).tolist(), strict=True))
