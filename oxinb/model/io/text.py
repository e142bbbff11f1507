"""Reads the user's text files, in whichever encoding Windows or a spreadsheet saved them."""

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]


def decoded(data: bytes) -> str | None:
    """The text that the bytes hold; None if they hold none."""
    found = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    return None if found is None or "\0" in str(found) else str(found)
