"""Checks the numbers that users pass. numpy's scalars count as numbers, and come back as Python's."""

import math
import numbers
from typing import Any

from oxinb.errors import OxinbError


def amount(name: str, value: Any, example: str = "") -> float:
    """A finite number, 0 or more."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise OxinbError(f"{name} is a number, 0 or more{example and ', such as '}{example}; not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, most: int, least: int = 1) -> int:
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise OxinbError(f"{name} is a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def as_seed(value: Any) -> int:
    return whole_number("seed", value, 2**64 - 1, least=0)
