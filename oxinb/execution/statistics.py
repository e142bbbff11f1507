"""Intervals for latencies and speed-ups. Calls within a block are alike, so whole rounds are resampled."""

import math

import numpy as np
import pandas as pd

from oxinb.graph.values import Array

NOISE_BAND = 1.05  # a ratio of times up to this is taken for noise
FEWEST_ROUNDS_FOR_A_WINNER = 5
_FEWEST_ROUNDS_IN_A_THIRD = 4
_RESAMPLES = 2000
_CLEAR_FACTOR = 2  # with few rounds, a winner's slowest must beat the others' fastest by this factor


def round_medians(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the median times, with a row for each round and a column for each provider."""
    return samples.pivot_table(index="round", columns="provider", values="ms", aggfunc="median")


def median_interval(values: Array) -> tuple[float, float, float]:
    """Return the median and the ends of its 95% bootstrap interval."""
    draws = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    low, high = np.quantile(np.median(draws, axis=1), [0.025, 0.975])
    return float(np.median(values)), float(low), float(high)


def drift(rounds: Array) -> float:
    """Return the share by which the last third of the rounds is slower than the first; 0 if the two overlap."""
    third = len(rounds) // 3
    early, late = rounds[:third], rounds[len(rounds) - third :]
    if third < _FEWEST_ROUNDS_IN_A_THIRD:
        return 0.0
    (early_low, early_high), (late_low, late_high) = (np.quantile(part, [0.1, 0.9]) for part in (early, late))
    apart = late_low > early_high or early_low > late_high
    return float(np.median(late) / np.median(early) - 1) if apart else 0.0


def spread(rounds: Array) -> float:
    """Return the rounds' interquartile range, as a share of their median."""
    low, middle, high = np.quantile(rounds, [0.25, 0.5, 0.75])
    return float((high - low) / middle) if middle else 0.0


def speedup(rounds: pd.DataFrame, reference: str, provider: str) -> tuple[float, float, float]:
    """Return the ratio of the two medians, and its 95% interval. Rounds are resampled in pairs, to cancel drift."""
    if reference not in rounds or provider not in rounds:
        return math.nan, math.nan, math.nan
    pairs = rounds[[reference, provider]].to_numpy()
    first, second = np.median(pairs, axis=0)
    drawn = np.median(np.random.default_rng(0).choice(pairs, (_RESAMPLES, len(pairs))), axis=1)
    low, high = np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975])
    return float(first / second), float(low), float(high)


def clear_winner(rounds: pd.DataFrame) -> str | None:
    """Return the provider that beats every other by more than the noise band, round by round, if any does."""
    if len(rounds.columns) < 2:
        return None
    best = str(rounds.median().idxmin())
    others = rounds.drop(columns=best)
    if len(rounds) < FEWEST_ROUNDS_FOR_A_WINNER:  # slow models get few rounds
        return best if len(rounds) > 1 and others.to_numpy().min() > _CLEAR_FACTOR * rounds[best].max() else None
    least_ratios = (median_interval((others[other] / rounds[best]).to_numpy())[1] for other in others)
    return best if all(ratio > NOISE_BAND for ratio in least_ratios) else None
