"""Values by node that the graph must not colour as plain numbers or words."""

from typing import Self


class Error(float):
    """An error that knows its tolerance, and whether it passed."""

    tolerance: float
    passed: bool

    def __new__(cls, error: float, tolerance: float, passed: bool) -> Self:
        made = super().__new__(cls, error)
        made.tolerance, made.passed = tolerance, passed
        return made


class FusedInto(str):
    """Stands in for the figure of a node that ran as part of another, and names that one."""

    __slots__ = ()
