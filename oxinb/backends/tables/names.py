"""Operator and type names as people write them, in ONNX's spelling."""

import difflib
import re
from collections.abc import Iterable
from functools import cache

import onnx

from oxinb.backends.directml.kernels import directml_kernels
from oxinb.errors import OxinbError
from oxinb.graph.operators import operator_key
from oxinb.graph.values import type_name

TYPES = tuple(type_name(number) for number in onnx.TensorProto.DataType.values() if number)
SPATIAL = (
    "Conv",
    "ConvTranspose",
    "ConvInteger",
    "QLinearConv",
    "MaxPool",
    "AveragePool",
    "LpPool",
    "MaxUnpool",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GlobalLpPool",
    "BatchNormalization",
    "InstanceNormalization",
)
_OTHER_NAMES = {
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Divide": "Div",
    "Convolution": "Conv",
    "AvgPool": "AveragePool",
    "GlobalAvgPool": "GlobalAveragePool",
    "BatchNorm": "BatchNormalization",
    "LayerNorm": "LayerNormalization",
    "InstanceNorm": "InstanceNormalization",
    **dict.fromkeys(("LSTMCell", "GRUCell", "RNNCell"), ""),
}
_OTHER_TYPES = {"float": "float32", "single": "float32", "half": "float16", "double": "float64", "boolean": "bool"}
_TYPE_PREFIXES = {"fp": "float", "f": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def plain(word: str) -> str:
    """Strip a word of letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", word.casefold())


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Ask whether the nearest choice was meant, after a space. Empty where none is near."""
    spelt = {plain(choice): choice for choice in choices}
    near = difflib.get_close_matches(plain(word)[:80], spelt, 1, cutoff)
    return f" Did you mean '{spelt[near[0]]}'?" if near else ""


@cache
def known_operators() -> dict[str, dict[str, str]]:
    """All operators, by domain and then by `plain` name. ONNX's own domain comes first."""
    found = {"": {plain(name): op for name, op in _OTHER_NAMES.items()}}
    pairs = [(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()]
    for domain, op in [*pairs, *(key.rpartition(".")[::2] for key in directml_kernels().operators)]:
        found.setdefault(domain, {})[plain(op)] = op
    return found


def find_operator(name: str, domain: str = "") -> tuple[str, str, int | None] | None:
    """Look a name up, and return its domain, operator and number of spatial axes. None if it is unknown.

    The operator is empty for a well-known name that ONNX lacks.
    """
    prefix, _, bare = name.replace("::", ".").replace(":", ".").rpartition(".")
    domain, word = (prefix or domain).strip(), plain(bare)
    standard = plain(domain) in ("aionnx", "onnx", "default")
    known = known_operators()
    for candidate in [""] if standard else [domain.lower()] if domain else known:
        operators = known.get(candidate, {})
        if word in operators:
            return candidate, operators[word], None
        if (sized := re.fullmatch(r"(.+)([1-9])d", word)) and operators.get(sized[1]) in SPATIAL:
            return candidate, operators[sized[1]], int(sized[2])
    if not standard and re.fullmatch(r"[\w.-]+", domain) and re.fullmatch(r"\w+", bare):
        return domain, bare, None  # a custom operator
    return None


def operator_suggestion(name: str, cutoff: float = 0.6) -> str:
    keys = [
        operator_key(domain, op) for domain, operators in known_operators().items() for op in operators.values() if op
    ]
    return suggestion(name, [*keys, *_OTHER_NAMES, "Conv2D", "MaxPool2D", "AvgPool2D"], cutoff)


def find_type(word: str) -> str | None:
    word = plain(word).removeprefix("tensor")
    word = re.sub(r"^[a-z]+(?=\d)", lambda found: _TYPE_PREFIXES.get(found[0], found[0]), word)
    return word if word in TYPES else _OTHER_TYPES.get(word)


def type_list(text: str) -> tuple[str, ...]:
    types: list[str] = []
    for word in re.split(r"[\s,;/|+&]+", re.sub(r"(?i)(float|int|fp)\s+(?=\d)", r"\1", text)):
        if word.casefold() in ("all", "any", "*"):
            types += TYPES
        elif found := find_type(word):
            types.append(found)
        elif plain(word) not in ("", "and", "or"):
            hint = suggestion(word, TYPES) or " Write types such as float32, float16 and int32, or 'all'."
            raise OxinbError(f"'{word[:60]}' is not a type.{hint}")
    return tuple(dict.fromkeys(types))
