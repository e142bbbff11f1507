"""Times the candidates that work, each against one baseline."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import STEADY_SHAPES
from oxinb.advice.verification import Checked, Verifier, takes
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import LatencyRow, time_runs
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import graph_of

_TURNS = 3


@dataclass
class Timing(LatencyRow):
    """`baseline_ms` is the median that the speed-up is over, from the same rounds.

    `reshape_ms` is what a call takes longer when its shapes are not those of the call before.
    """

    baseline_ms: float = math.nan
    reshape_ms: float = math.nan


class Clock:
    """The baseline is the first that is timed: the original on DirectML, or else the CPU."""

    def __init__(self, verifier: Verifier, seconds: float) -> None:
        self._verifier, self._runs, self._seconds = verifier, verifier.runs, seconds
        self.timings: dict[Checked, Timing] = {}

    def time(self, checked: Checked) -> None:
        candidate = checked.candidate
        with suppress(OxinbError):
            with self._runs.of(self._runs.baseline or candidate, candidate) as runs:
                rows = time_runs(runs, self._seconds).rows
            self._runs.baseline = self._runs.baseline or candidate
            self.timings[checked] = timing = Timing(**vars(rows[-1]), baseline_ms=rows[0].median_ms)
            if STEADY_SHAPES in candidate._costs:
                timing.reshape_ms = self._reshape_ms(candidate, timing.median_ms)

    def time_copies(self, checked: Checked) -> None:
        """Adds what a call takes with its inputs and outputs left on the device."""
        with suppress(OxinbError), self._runs.of(checked.candidate) as runs:
            (row,) = time_runs(runs, self._seconds, on_device=True).rows
            self.timings[checked].on_device_ms, self.timings[checked].transfer_ms = row.on_device_ms, row.transfer_ms

    def in_turn(self, candidate: Candidate, sets: Sequence[Feeds]) -> Array:
        """Each set's milliseconds, when they are fed round and round. The first round is dropped."""
        with self._runs.of(candidate) as (run,):
            if run.session is None:
                raise OxinbError(run.cause)
            ms, _ = run.session.time_steps([(each, {}) for each in sets] * (1 + _TURNS))
        return np.asarray(np.median(ms.reshape(-1, len(sets))[1:], axis=0))

    def _reshape_ms(self, candidate: Candidate, steady_ms: float) -> float:
        """From the nearest other size, because an extreme one may fail on the device."""
        fed = self._verifier.fed.feeds
        others = [each.feeds for each in self._verifier.reference.resized if takes(graph_of(candidate), each.feeds)]
        if not others:
            return math.nan
        nearest = min(others, key=lambda feeds: abs(math.log(_elements(feeds) / _elements(fed))))
        return max(float(self.in_turn(candidate, [nearest, fed])[1]) - steady_ms, 0)


def _elements(feeds: Feeds) -> int:
    return 1 + sum(math.prod(each) for each in shapes_of(feeds).values())
