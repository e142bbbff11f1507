"""Tells the node that does the damage from one at which rounding has only crept past the tolerance."""

import math

import numpy as np
import pandas as pd

_LEAP = 4  # times the largest error of any tensor before it


def first_bad(table: pd.DataFrame) -> pd.DataFrame:
    """Return the row of the first node at which the error leaps, or else the first that fails. Empty if none."""
    leaps = table[is_leap(table)]
    return (leaps if len(leaps) else table[table["passed"].eq(False)])[:1]


def is_leap(table: pd.DataFrame) -> "pd.Series[bool]":
    """Mark each row whose node fails by itself, on the reference's inputs, and by far more than all before it."""
    errors = table["significant_error"].mask(table["turns_non_finite"], math.inf).fillna(0)
    before = errors.groupby(table["provider"]).cummax().groupby(table["provider"]).shift(fill_value=0)
    is_shared = table["turns_non_finite"] & ~np.isinf(table["error"])  # the reference makes that NaN too
    own = np.minimum(errors, table["isolated_error"].mask(is_shared, math.inf))
    return pd.Series(table["passed"].eq(False) & (own > table["tolerance"]) & (own > _LEAP * before))
