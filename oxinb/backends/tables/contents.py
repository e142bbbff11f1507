"""What the readers of a target's file share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from oxinb.backends.tables.rows import Row
from oxinb.errors import OxinbError

NAMING = {"operator", "onnx"}  # the columns that can name a row


@dataclass
class Contents:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    name: str = ""
    level: float | None = None
    planned: bool = False
    unread: dict[str, None] = field(default_factory=dict)


@contextmanager
def at(place: str, joint: str = ": ") -> Iterator[None]:
    """Put the place in the file before the message of any error that is raised inside."""
    try:
        yield
    except OxinbError as error:
        raise OxinbError(f"{place}{joint}{error}") from None
