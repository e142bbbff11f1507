"""Numbers and lists as they appear in oxinb's sentences."""

import math
import re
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


def as_subject(label: str) -> str:
    """Quote a provider's label if its punctuation would derail a sentence, as a pipeline's does."""
    return f"'{label}'" if ": " in label else label


def printable(text: str) -> str:
    """Names come from the user's file. A terminal would obey their control characters, and XML forbids them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda found: repr(found[0])[1:-1], text)


def shorten(text: str, width: int) -> str:
    """Cut out the middle: exported names differ mostly at their end."""
    text = printable(" ".join(text.split()))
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
