"""Writes GroupQueryAttention in standard operators. Padded batches and a cache of fixed length keep their meaning."""

import numpy as np
from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_AXES_INPUT, add_range, add_size, add_slice, add_with_axes

_PAST, _LAST, _TOTAL, _COS, _SUPPORTED_INPUTS = 3, 5, 6, 7, 9


def _head_size(site: Site) -> int:
    """The width of one head; 0 where it is not known."""
    packed_heads = 0 if site.has_input(1) else 2 * site.get("kv_num_heads")  # of keys and values, in the query
    heads = site.get("num_heads") + packed_heads
    width, cached = ((site.input(at).dims or (None,))[-1] for at in (0, _PAST))
    return cached if isinstance(cached, int) else width // heads if isinstance(width, int) and heads else 0


def _is_supported(site: Site) -> bool:
    has_extras = any(site.node.input[_SUPPORTED_INPUTS:]) or site.has_output(3) or site.get("smooth_softmax") > 0
    is_known = _head_size(site) and site.input(0).element and (site.input(_COS).shape or not site.get("do_rotary"))
    return bool(is_known and not has_extras and site.graph.opset >= FIRST_OPSET_WITH_AXES_INPUT)


def _reshape(patch: Patch, value: str, *shape: int, to: str = "") -> str:
    return patch.add("Reshape", value, patch.constant(shape), to=to)


def _split_heads(patch: Patch) -> list[str]:
    """Reshape the query, the key and the value to [batch, head, position, width]."""
    site, heads, kv_heads = patch.site, patch.site.get("num_heads"), patch.site.get("kv_num_heads")
    given = (_reshape(patch, name, 0, 0, -1, _head_size(site)) for name in site.node.input[:3] if name)
    found = [patch.add("Transpose", value, perm=[0, 2, 1, 3]) for value in given]
    edges = ((0, heads), (heads, heads + kv_heads), (heads + kv_heads, END))
    return found if found[1:] else [add_slice(patch, found[0], [start], [end], [1]) for start, end in edges]


def _add_rotation(patch: Patch, value: str, positions: str) -> str:
    site, at = patch.site, _reshape(patch, positions, 0, 1, -1)
    cos, sin = (patch.add("Gather", cache, at) for cache in site.node.input[_COS : _COS + 2])
    half = (site.input(_COS).shape or (0,))[-1]
    order = np.arange(2 * half).reshape(-1, 2).T.ravel() if site.get("rotary_interleaved") else np.arange(2 * half)
    a, b = (patch.add("Gather", value, patch.constant(indices), axis=3) for indices in np.split(order, 2))
    parts = [
        patch.add("Sub", patch.add("Mul", a, cos), patch.add("Mul", b, sin)),
        patch.add("Add", patch.add("Mul", b, cos), patch.add("Mul", a, sin)),
    ]
    if len(rest := np.arange(2 * half, _head_size(site))):
        parts.append(add_slice(patch, value, [2 * half], [END], [3]))
    return patch.add("Gather", patch.add("Concat", *parts, axis=3), patch.constant([*np.argsort(order), *rest]), axis=3)


def _update_cache(patch: Patch, new: list[str], start: str, count: str) -> tuple[list[str], str]:
    """Write each row's new keys and values into the cache from its `start`, with zeros after them.

    Return the whole keys and values, and their positions.
    """
    site, node = patch.site, patch.site.node
    past = add_size(patch, node.input[_PAST], 2) if site.has_input(_PAST) else patch.constant(0)
    total = _reshape(patch, patch.add("Cast", node.input[_TOTAL], to_=TensorProto.INT64))
    slots = add_range(patch, patch.add("Where", patch.add("Less", total, past), past, total))
    offsets = patch.add("Sub", slots, start)
    fresh = patch.add("Add", past, patch.add("Where", patch.add("Less", offsets, count), offsets, count))
    sources = _reshape(patch, patch.add("Where", patch.add("Less", slots, start), slots, fresh), 0, 1, -1, 1)
    sources = patch.add("Expand", sources, patch.constant([1, site.get("kv_num_heads"), 1, _head_size(site)]))
    presents = []
    for at, tokens in enumerate(new):
        padded = patch.add("Pad", tokens, patch.constant([0, 0, 0, 0, 0, 0, 1, 0]))
        joined = patch.add("Concat", node.input[_PAST + at], padded, axis=2) if site.has_input(_PAST) else padded
        present = node.output[1 + at] if site.has_output(1 + at) else ""
        presents.append(patch.add("GatherElements", joined, sources, to=present, axis=2))
    return presents, slots


def _replacement(patch: Patch) -> None:
    site, node, size = patch.site, patch.site.node, _head_size(patch.site)
    heads, kv_heads, dtype = site.get("num_heads"), site.get("kv_num_heads"), numpy_type(site.input(0).element)
    (query, key, value), count, zero = _split_heads(patch), add_size(patch, node.input[0], 1), patch.constant(0)
    last = _reshape(patch, patch.add("Cast", node.input[_LAST], to_=TensorProto.INT64), -1, 1)
    start = patch.add("Sub", patch.add("Add", last, patch.constant(1)), count)
    start = patch.add("Where", patch.add("Less", start, zero), zero, start)  # a padded prompt
    positions = patch.add("Add", start, add_range(patch, count))
    if site.get("do_rotary"):
        query, key = (_add_rotation(patch, part, positions) for part in (query, key))
    (key, value), slots = _update_cache(patch, [key, value], start, count)

    # The heads that share a key follow each other along the positions, so the cache is not repeated.
    query = patch.add("Mul", query, patch.constant(site.get("scale") or size**-0.5, dtype))
    keys = patch.add("Transpose", key, perm=[0, 1, 3, 2])
    scores = patch.add("MatMul", _reshape(patch, query, 0, kv_heads, -1, size), keys)
    if site.get("softcap"):
        cap = patch.constant(site.get("softcap"), dtype)
        scores = patch.add("Mul", patch.add("Tanh", patch.add("Div", scores, cap)), cap)
    rows = patch.add("Concat", *[positions] * (heads // kv_heads), axis=1)
    behind = patch.add("Sub", add_with_axes(patch, "Unsqueeze", rows, [1, 3]), slots)
    is_hidden = patch.add("Less", behind, zero)
    if (window := site.get("local_window_size", -1)) > 0:
        is_hidden = patch.add("Or", is_hidden, patch.add("Greater", behind, patch.constant(window - 1)))
    weights = patch.add("Softmax", patch.add("Where", is_hidden, patch.constant(np.finfo(dtype).min, dtype), scores))
    mixed = _reshape(patch, patch.add("MatMul", weights, value), 0, heads, -1, size)
    _reshape(patch, patch.add("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, heads * size, to=node.output[0])


RULE = Rule(
    "plain-attention",
    "com.microsoft.GroupQueryAttention",
    _replacement,
    "Write GroupQueryAttention in standard operators ({}).",
    _is_supported,
)
