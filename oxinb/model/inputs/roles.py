"""What the names and ranks of a model's inputs say about them."""

import re

from onnx import TensorProto

from oxinb.graph.values import ValueType

BATCH, CHANNELS, SIDE, LENGTH, SAMPLES, PAST = "batch", "channels", "side", "length", "samples", "past"
LENGTHS = r"(^|[^a-z]|seq)len(gth)?s?($|[^a-z])"
CACHE = r"past|cache"

_ROLE_BY_NAME = (
    (BATCH, r"batch|^n$|^b$|^bs$"),
    (CHANNELS, r"channel|^c$|(cache|head)_dim$|head_size$"),
    (SIDE, r"height|width|^h$|^w$"),
    (PAST, CACHE),
    (LENGTH, r"seq|len|time|token|frame"),
)


def says(name: object, pattern: str) -> bool:
    return bool(re.search(pattern, str(name or ""), re.IGNORECASE))


def is_mask(name: str) -> bool:
    return says(name, "mask")


def axis_role(declared: ValueType, axis: int, name: str = "") -> str:
    """What an axis counts, going by its own name, its place, and the `name` of its input."""
    dims = declared.dims or ()
    role = next((role for role, pattern in _ROLE_BY_NAME if says(dims[axis], pattern)), None)
    if says(name, CACHE) and len(dims) > 3 and axis >= len(dims) - 2 and role in (None, LENGTH):
        return PAST
    if role:
        return role
    if len(dims) == 3 and dims[2] == 3 and declared.element == TensorProto.UINT8:
        return SIDE
    if axis == 0 and (len(dims) > 1 or says(name, LENGTHS)):
        return BATCH
    if axis == 1 and len(dims) > 2 and isinstance(dims[0], int) and says(name, rf"state(?!s)|{CACHE}|^[hc]_?\d*$"):
        return BATCH  # recurrent layers keep their state as [layers, batch, width]
    if len(dims) == 4 and not says(name, "attention|attn"):
        return CHANNELS if axis == 1 and dims[3] not in (1, 3, 4) else SIDE
    if len(dims) == 5 and axis > 2:
        return SIDE
    return LENGTH
