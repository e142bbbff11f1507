"""Text, chat messages and token ids as inputs, typed or in a file."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType
from oxinb.model.inputs.formats import Format, Value, files_of, formats_in, has_known_suffix, short_name
from oxinb.model.inputs.prompts import Chat, encoded, is_chat
from oxinb.model.inputs.usage import Usage
from oxinb.model.io import companions
from oxinb.model.io.limits import MOST_SETS, MOST_TEXT_BYTES
from oxinb.model.io.text import decoded
from oxinb.paths import note_read, unquoted
from oxinb.wording import count, shorten

_TABLES = (".csv", ".tsv", ".json")  # which hold ids, and never a prompt
_MOST_WORDS_IN_A_NAME = 3
_PATH_START = re.compile(r"[A-Za-z]:[/\\]|[/\\~]|\S*[/\\]")
_PRINTED = re.compile(r"(?:[\w.]*(?:tensor|array))\((.*?)(?:,\s*\w+=[^=]*)*\)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
# pandas and R write the rows' numbers as a first column that has no title.
_INDEX, _NO_TITLE = re.compile(r'\A"?\d*"?[,;\t]'), re.compile(r'(?:"")?[,;\t]')
_COMMENT = re.compile(r"(?m)^\s*#( .*)?$")
_ELLIPSES = ("...", "…")
_BETWEEN_NUMBERS = re.compile(r"[\s,;\[\]()\"']+")


def takes_ids(declared: ValueType) -> bool:
    return declared.name in ("int64", "int32") and len(declared.dims or ()) < 4


def is_sequence(value: Any) -> bool:
    """Whether it is one row of whole numbers, with no batch around it."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.dtype.kind in "iu" and value.size > 0
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(each, Integral) and not isinstance(each, bool) for each in value)


def names_a_path(text: str) -> bool:
    """Whether text for an input of token ids is the name of a file or folder, also of one that is missing."""
    name = unquoted(text)
    if "\n" in name or "\0" in name:
        return False
    if os.path.isdir(name):  # noqa: PTH112 - never raises
        return bool(_PATH_START.match(name) or Format.ARRAY in formats_in(Path(name)))
    is_like_a_name = len(name.split()) <= _MOST_WORDS_IN_A_NAME or bool(_PATH_START.match(name))
    return os.path.isfile(name) or (has_known_suffix(Path(name)) and is_like_a_name and "://" not in name)  # noqa: PTH113


def read_text(file: Path) -> str:
    """A file's text, the same whichever editor saved it: differences that cannot be seen there are evened out."""
    note_read(file)
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_TEXT_BYTES + 1)
    except OSError as error:
        raise OxinbError(f"Cannot read the text file '{file}': {error.strerror}.") from error
    if len(data) > MOST_TEXT_BYTES:
        raise OxinbError(f"The text file '{file}' is over the limit of {MOST_TEXT_BYTES:,} bytes.")
    if (text := decoded(data)) is None:
        raise OxinbError(f"'{file}' is not a text file. Save the text as UTF-8, or the ids with numpy.save.")
    lines = re.split(r"\r*\n|\r", text.lstrip("\ufeff").replace("\xa0", " "))
    text = unicodedata.normalize("NFC", "\n".join(line.rstrip(" \t") for line in lines))
    return text.strip(" \n" if file.suffix.lower() in _TABLES else None)  # a table's first cell may be empty


def tokens_in(graph: ModelGraph, name: str, path: Path) -> Iterator[Value]:
    """From a file, or a folder of files, that hold a prompt or token ids."""
    files, cuts = files_of(path, Format.TEXT)
    for file in files:
        text, source = read_text(file), f"in {short_name(file)}"
        if file.suffix.lower() in _TABLES and not _chats_in(text):
            values = _given_ids(graph, name, _table(file, text, name), source)
        else:
            values = tokens_of(graph, name, text, source)
        yield from (each._replace(cuts=cuts + each.cuts) for each in values)


def _chats_in(text: str) -> list[Chat]:
    """Those that it holds as JSON: a list of messages, alone or under "messages", or a list of such chats."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return []
    chats: list[Any] = found if isinstance(found, list) and not is_chat(found) else [found]
    chats = [each.get("messages") if isinstance(each, dict) else each for each in chats]
    return chats if all(map(is_chat, chats)) else []


def tokens_of(graph: ModelGraph, name: str, text: Any, source: str = "") -> list[Value]:
    """From text, a chat or ids. Text that is a list of numbers is ids too; so is one number without a tokenizer."""
    if is_chat(text):
        return [_encoded(graph, name, text, source)]
    if is_sequence(text):
        return _given_ids(graph, name, str(list(map(int, text))), "as given")
    if chats := _chats_in(text):
        cuts = (f"Only the first {MOST_SETS} of {len(chats):,} chats are fed",) if len(chats) > MOST_SETS else ()
        values = (_encoded(graph, name, each, source) for each in chats[:MOST_SETS])
        return [each._replace(cuts=cuts + each.cuts) for each in values]
    numbers = _without_comments(text)
    words = _words(numbers)
    is_list = any(map(_NUMBER.fullmatch, words)) and all(_NUMBER.fullmatch(w) or w in _ELLIPSES for w in words)
    if is_list and (len(words) > 1 or "[" in numbers or not companions.vocabulary(graph)):
        return _given_ids(graph, name, numbers, source or "as typed")
    return [_encoded(graph, name, text, source)]


def _without_comments(text: str) -> str:
    """Also without the call that numpy and PyTorch print around an array."""
    text = _COMMENT.sub("", text).strip()
    return printed[1] if (printed := _PRINTED.fullmatch(text)) else text


def _words(text: str) -> list[str]:
    return [each for each in _BETWEEN_NUMBERS.split(text) if each]


def _table(file: Path, text: str, name: str) -> str:
    """The numbers of a JSON or CSV file, which may have them under the input's name."""
    if file.suffix.lower() != ".json":
        lines = _COMMENT.sub("", re.sub(r"\Asep=.\n", "", text)).strip("\n").split("\n")
        heading = re.findall("[a-z0-9]+", lines[0].lower())
        has_heading = heading == re.findall("[a-z0-9]+", name.lower())
        is_counted = bool(heading) and heading == [str(at) for at in range(len(heading))]
        if (
            (has_heading or is_counted)
            and all(_INDEX.match(line) for line in lines if line)
            and _NO_TITLE.match(lines[0])
        ):
            lines, has_heading = [_INDEX.sub("", line) for line in lines], True
        return "\n".join(line.rstrip(",; ") for line in lines[has_heading:])  # a spreadsheet pads its shorter rows
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OxinbError(
            f"Cannot read token ids or chat messages from '{file}', which is not JSON: {error}."
        ) from error
    if isinstance(found, dict) and name not in found:
        raise OxinbError(f"'{file}' has no '{name}'. It should hold token ids, alone or under that name, or a chat.")
    return json.dumps(found[name] if isinstance(found, dict) else found)


def _given_ids(graph: ModelGraph, name: str, text: str, source: str) -> list[Value]:
    """Each innermost list, or else each line, is one set of inputs. A column is one sequence."""
    about = f"The token ids for '{name}', {source},"
    text = _without_comments(text)
    lines = re.findall(r"[^\[\]]+", text) if "[" in text else text.split("\n")
    rows = [[_id(word, about) for word in words] for line in lines if (words := _words(line))]
    if not rows:
        raise OxinbError(f"{about} are an empty list.")
    if re.search(r"\d,\d{3}\b", text) and re.search(r"\d[,;]?[ \t]+\d|\d;\d", text):
        raise OxinbError(f"{about} have commas that may group thousands. Write each id with digits alone.")
    if "[" not in text and (gap := re.search(r"(?m)(^|[,;]) *[,;] *\d.*", text)):
        raise OxinbError(f"{about} have an empty cell, at '{shorten(gap[0], 30)}'.")
    is_wrapped = "[" not in text and all(line.rstrip().endswith(",") for line in lines[:-1] if line.strip())
    if is_wrapped or all(len(row) == 1 for row in rows):
        rows = [[each for row in rows for each in row]]
    limit = Usage(graph).index_limit(name)
    if limit and (beyond := [each for row in rows for each in row if not -limit <= each < limit]):
        raise OxinbError(f"{about} have {max(beyond)}, and the model's table has only the ids 0 to {limit - 1}.")
    cuts = (f"Only the first {MOST_SETS} of {len(rows):,} rows of ids are fed",) if len(rows) > MOST_SETS else ()
    used = rows[:MOST_SETS]
    which = f", of {len(used)} rows" if used[1:] else ""
    return [
        Value(_shaped(graph, name, row, f"{about} have"), f"{count(len(row), 'token id')}, {source}{which}", cuts)
        for row in used
    ]


def _id(word: str, about: str) -> int:
    if not (_NUMBER.fullmatch(word) and float(word).is_integer() and abs(float(word)) < 2**53):
        raise OxinbError(f"{about} have '{shorten(word, 30)}', which is not a whole number. List the ids alone.")
    return int(float(word))


def _encoded(graph: ModelGraph, name: str, prompt: str | Chat, source: str) -> Value:
    subject = f"{'text' if isinstance(prompt, str) else 'chat'} {source}".strip()
    ids, how, cuts = encoded(graph, name, prompt, subject)
    return Value(_shaped(graph, name, ids, f"The {subject} has"), how, cuts)


def _shaped(graph: ModelGraph, name: str, ids: list[int], subject_has: str) -> Array:
    """One sequence, repeated over the batch that the input demands."""
    dims = graph.inputs[name].dims
    *batch, length = (1, None) if dims is None else dims or (1,)
    if not ids or (isinstance(length, int) and length != len(ids)):
        wanted = length if isinstance(length, int) else "at least one"
        raise OxinbError(f"{subject_has} {count(len(ids), 'token')}, and '{name}' takes {wanted}.")
    shape = (*(dim if isinstance(dim, int) else 1 for dim in batch), len(ids))
    return np.broadcast_to(np.array(ids, np.int64), shape).reshape(() if dims == () else shape).copy()
