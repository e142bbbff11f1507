"""Times sessions against each other: short blocks, in a shuffled order each round."""

import time
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oxinb.activity import Report
from oxinb.runtime.session import WorkerSession

_ROUNDS = 40
_FEWEST_ROUNDS = 3
_WARM_UP_SHARE = 0.1


def time_in_rounds(sessions: Mapping[str, WorkerSession], seconds: float, seed: int, report: Report) -> pd.DataFrame:
    """A row for each call: provider, round, ms. Each session must have been run, which gives it its feeds."""
    start, budget = time.monotonic(), seconds * len(sessions)
    for label, session in sessions.items():
        report(f"Warming up {label}", 0)
        session.time(seconds * _WARM_UP_SHARE)
    random, labels = np.random.default_rng(seed), list(sessions)
    blocks, number = [], 0
    while number < _FEWEST_ROUNDS or time.monotonic() - start < budget:
        for index in random.permutation(len(labels)):
            samples = sessions[labels[index]].time(seconds / _ROUNDS)
            blocks.append(pd.DataFrame({"provider": labels[index], "round": number, "ms": samples}))
            report("Timing", (time.monotonic() - start) / max(budget, 1e-9))
        number += 1
    return pd.concat(blocks, ignore_index=True)
