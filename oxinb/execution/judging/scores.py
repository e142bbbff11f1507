"""Measures whether two sets of class scores pick the same classes."""

import re
from typing import Any

import numpy as np

from oxinb.graph.values import Array, is_float

_SCORE_NAMES = re.compile(r"logit|score|prob|softmax|class|label|pred", re.IGNORECASE)
_OTHER_NAMES = re.compile(r"embed|hidden|feature|state|pool|box|present|audio|wave", re.IGNORECASE)


def may_be_scores(name: str) -> bool:
    """Whether an output's name suggests class scores, or at least nothing else."""
    return bool(_SCORE_NAMES.search(name) or not _OTHER_NAMES.search(name))


def as_scores(name: str, value: Any) -> Array | None:
    """Return the value with a row for each decision and a column for each class, if it looks like scores."""
    if isinstance(value, list) and value and isinstance(value[0], dict):  # as scikit-learn's classifiers give them
        return np.array([[row[key] for key in sorted(row)] for row in value])
    if not isinstance(value, np.ndarray) or not is_float(value.dtype) or not value.size:
        return None
    if value.ndim == 4 and value.shape[2:] == (1, 1):
        value = value[:, :, 0, 0]
    if not 1 <= value.ndim <= 3 or value.shape[-1] < 2:
        return None
    named = _SCORE_NAMES.search(name) or (value.ndim == 2 and not _OTHER_NAMES.search(name))
    return value.reshape(-1, value.shape[-1]).astype(np.float32, copy=False) if named else None


def top_agreement(reference: Array, actual: Array, k: int) -> float:
    """Return the share of the top `k` classes that are also in the reference's top `k`, ties included."""
    k = min(k, reference.shape[1])
    picked = np.argpartition(actual, -k, axis=1)[:, -k:]
    hits = np.take_along_axis(reference, picked, 1) >= np.partition(reference, -k, axis=1)[:, -k, None]
    return float((hits & ~np.isnan(np.take_along_axis(actual, picked, 1))).mean())


def top_answers(name: str, reference: Any, value: Any) -> tuple[float, float] | None:
    """Return the agreement on the top 1 and on the top 5; None unless both values are scores."""
    wanted, got = as_scores(name, reference), as_scores(name, value)
    if wanted is None or got is None or wanted.shape != got.shape:
        return None
    return top_agreement(wanted, got, 1), top_agreement(wanted, got, 5)
