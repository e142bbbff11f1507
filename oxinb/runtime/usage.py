"""The memory that a session takes, from the account that its worker keeps."""

import math
from dataclasses import dataclass

import numpy as np

from oxinb.graph.values import Array
from oxinb.runtime.session import WorkerSession

MB = 1e6
_PAGE = 4096  # the finest step of the system's count
_WARM_UP_BLOCKS, _PERIODS = 2, 3
_LEAST_LEAK, _EVENNESS = 1 * MB, 0.25  # in each period; and the slowest period's rate over the fastest's
_LEAST_GROWTH, _LEAST_SHARE, _FEWEST_CHANGES = 16 * MB, 0.25, 3


@dataclass(frozen=True)
class Usage:
    """In megabytes, and NaN where it was not measured.

    A leak is what each repeated call adds. Growth is what changing shapes added, if memory was still rising at the end.
    """

    gpu_mb: float = math.nan
    host_mb: float = math.nan
    gpu_budget_mb: float = math.nan
    gpu_leak_mb: float = math.nan
    host_leak_mb: float = math.nan
    gpu_growth_mb: float = math.nan
    host_growth_mb: float = math.nan


def usage_of(session: WorkerSession) -> Usage | None:
    """What it has taken since it was created. None once it is unloaded, or its worker has gone."""
    if session.is_stale or not (account := session.engine.host.call("memory", handle=session._handle)):
        return None
    (gpu, host), blocks, changes = account["peak"].tolist(), account["blocks"], account["changes"]
    # No session takes nothing of its adapter, so 0 comes from one that does not count.
    on_gpu, on_host = 1 / MB if gpu > 0 else math.nan, 1 / MB if host >= 0 else math.nan
    return Usage(
        gpu_mb=gpu * on_gpu,
        host_mb=max(host, _PAGE) * on_host,
        gpu_budget_mb=(account["budget"] or math.nan) * on_gpu,
        gpu_leak_mb=leak(*blocks.T[[0, 1, 3]]) * on_gpu,
        host_leak_mb=leak(*blocks.T[[0, 2, 4]]) * on_host,
        gpu_growth_mb=growth(changes[:, 0]) * on_gpu,
        host_growth_mb=growth(changes[:, 1]) * on_host,
    )


def leak(calls: Array, gained: Array, process: Array) -> float:
    """The bytes that each call adds, from blocks of calls; 0 unless they add up steadily from start to end.

    The whole `process` must grow as well, or else one session's blocks only take what another's give back.
    """
    if len(calls) < _WARM_UP_BLOCKS + _PERIODS:
        return math.nan
    periods = np.array_split(np.arange(_WARM_UP_BLOCKS, len(calls)), _PERIODS)
    added = np.array([min(gained[at].sum(), process[at[-1]] - process[at[0] - 1]) for at in periods])
    rates = added / [calls[at].sum() for at in periods]
    return float(np.median(rates)) if added.min() >= _LEAST_LEAK and rates.min() >= _EVENNESS * rates.max() else 0.0


def growth(held: Array) -> float:
    """The bytes added since the first of a series of shapes; 0 if they are few, or the second half added little."""
    if len(held) < _FEWEST_CHANGES:
        return math.nan
    added, lately = held[-1] - held[0], held[-1] - held[(len(held) - 1) // 2]
    return float(added) if is_much_more(held[-1], held[0]) and lately >= _EVENNESS * added else 0.0


def is_much_more(amount: float, other: float) -> bool:
    """Whether one number of bytes exceeds another by enough to be worth a warning."""
    return bool(amount - other >= max(_LEAST_GROWTH, _LEAST_SHARE * other))
