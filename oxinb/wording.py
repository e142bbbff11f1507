"""Numbers and lists as they appear in oxinb's sentences."""

import math
from collections.abc import Iterable


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], *, most: int = 8, last: str = "and") -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words) or "none"


def quoted(names: Iterable[object], *, most: int = 8) -> str:
    return listing((f"'{name}'" for name in names), most=most)


def shorten(text: str, width: int) -> str:
    """Cut out the middle: exported names differ mostly at their end."""
    text = " ".join(text.split())
    head = width // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def size(number_of_bytes: float | None) -> str:
    if number_of_bytes is None or math.isnan(number_of_bytes):
        return "unknown size"
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number_of_bytes >= factor:
            return f"{number_of_bytes / factor:.1f} {unit}"
    return f"{number_of_bytes:.0f} B"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def ratio(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 100 else f"{factor:.3g}"
