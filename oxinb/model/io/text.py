"""Reads the user's text files, in whichever encoding Windows or a spreadsheet saved them."""

import re

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]


def decoded(data: bytes) -> str | None:
    """The text that the bytes hold; None if they hold none."""
    # Chinese takes two bytes for a character, so in Western text it would swallow the letter after an accent.
    runs = re.findall(rb"[\x80-\xff]+", data)
    is_western = 2 * sum(len(each) == 1 for each in runs) >= len(runs)
    encodings = [each for each in _ENCODINGS if not (is_western and each == "gb18030")]
    found = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
    return None if found is None or "\0" in str(found) else str(found)
