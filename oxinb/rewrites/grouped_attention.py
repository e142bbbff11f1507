"""Writes GroupQueryAttention with plain operators. Padded batches and a cache of fixed length keep their meaning."""

import numpy as np
from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_AXES_INPUT, add_range, add_size, add_slice, add_with_axes

_PAST, _LAST, _TOTAL, _COS, _MODELLED_INPUTS = 3, 5, 6, 7, 9


def _head_size(site: Site) -> int:
    """0 where it is not known."""
    heads = site.get("num_heads") + 2 * site.get("kv_num_heads") * (not site.has_input(1))
    width, cached = ((site.input(at).dims or (None,))[-1] for at in (0, _PAST))
    return cached if isinstance(cached, int) else width // heads if isinstance(width, int) and heads else 0


def _is_modelled(site: Site) -> bool:
    further = any(site.node.input[_MODELLED_INPUTS:]) or site.has_output(3) or site.get("smooth_softmax") > 0
    is_known = _head_size(site) and site.input(0).element and (site.input(_COS).shape or not site.get("do_rotary"))
    return bool(is_known and not further and site.graph.opset >= FIRST_OPSET_WITH_AXES_INPUT)


def _reshape(patch: Patch, value: str, *shape: int, to: str = "") -> str:
    return patch.add("Reshape", value, patch.constant(shape), to=to)


def _heads(patch: Patch) -> list[str]:
    """Query, key and value, each as batch, head, position, width."""
    site, heads, shared = patch.site, patch.site.get("num_heads"), patch.site.get("kv_num_heads")
    given = (_reshape(patch, each, 0, 0, -1, _head_size(site)) for each in site.node.input[:3] if each)
    found = [patch.add("Transpose", each, perm=[0, 2, 1, 3]) for each in given]
    edges = ((0, heads), (heads, heads + shared), (heads + shared, END))
    return found if found[1:] else [add_slice(patch, found[0], [start], [end], [1]) for start, end in edges]


def _rotated(patch: Patch, value: str, positions: str) -> str:
    site, at = patch.site, _reshape(patch, positions, 0, 1, -1)
    cos, sin = (patch.add("Gather", each, at) for each in site.node.input[_COS : _COS + 2])
    half = (site.input(_COS).shape or (0,))[-1]
    order = np.arange(2 * half).reshape(-1, 2).T.ravel() if site.get("rotary_interleaved") else np.arange(2 * half)
    a, b = (patch.add("Gather", value, patch.constant(each), axis=3) for each in np.split(order, 2))
    parts = [
        patch.add("Sub", patch.add("Mul", a, cos), patch.add("Mul", b, sin)),
        patch.add("Add", patch.add("Mul", b, cos), patch.add("Mul", a, sin)),
    ]
    if len(rest := np.arange(2 * half, _head_size(site))):
        parts.append(add_slice(patch, value, [2 * half], [END], [3]))
    return patch.add("Gather", patch.add("Concat", *parts, axis=3), patch.constant([*np.argsort(order), *rest]), axis=3)


def _cache(patch: Patch, new: list[str], start: str, count: str) -> tuple[list[str], str]:
    """The keys and the values, with each row's new ones from its `start` and zeros after; and their positions."""
    site, node = patch.site, patch.site.node
    past = add_size(patch, node.input[_PAST], 2) if site.has_input(_PAST) else patch.constant(0)
    total = _reshape(patch, patch.add("Cast", node.input[_TOTAL], to_=TensorProto.INT64))
    slots = add_range(patch, patch.add("Where", patch.add("Less", total, past), past, total))
    offsets = patch.add("Sub", slots, start)
    fresh = patch.add("Add", past, patch.add("Where", patch.add("Less", offsets, count), offsets, count))
    sources = _reshape(patch, patch.add("Where", patch.add("Less", slots, start), slots, fresh), 0, 1, -1, 1)
    sources = patch.add("Expand", sources, patch.constant([1, site.get("kv_num_heads"), 1, _head_size(site)]))
    found = []
    for at, own in enumerate(new):
        padded = patch.add("Pad", own, patch.constant([0, 0, 0, 0, 0, 0, 1, 0]))
        joined = patch.add("Concat", node.input[_PAST + at], padded, axis=2) if site.has_input(_PAST) else padded
        present = node.output[1 + at] if site.has_output(1 + at) else ""
        found.append(patch.add("GatherElements", joined, sources, to=present, axis=2))
    return found, slots


def _replacement(patch: Patch) -> None:
    site, node, size = patch.site, patch.site.node, _head_size(patch.site)
    heads, shared, dtype = site.get("num_heads"), site.get("kv_num_heads"), numpy_type(site.input(0).element)
    (query, key, value), count, zero = _heads(patch), add_size(patch, node.input[0], 1), patch.constant(0)
    last = _reshape(patch, patch.add("Cast", node.input[_LAST], to_=TensorProto.INT64), -1, 1)
    start = patch.add("Sub", patch.add("Add", last, patch.constant(1)), count)
    start = patch.add("Where", patch.add("Less", start, zero), zero, start)  # a padded prompt
    positions = patch.add("Add", start, add_range(patch, count))
    if site.get("do_rotary"):
        query, key = (_rotated(patch, each, positions) for each in (query, key))
    (key, value), slots = _cache(patch, [key, value], start, count)

    # The heads that share a key follow each other along the positions, so the cache is not repeated.
    query = patch.add("Mul", query, patch.constant(site.get("scale") or size**-0.5, dtype))
    keys = patch.add("Transpose", key, perm=[0, 1, 3, 2])
    scores = patch.add("MatMul", _reshape(patch, query, 0, shared, -1, size), keys)
    if site.get("softcap"):
        cap = patch.constant(site.get("softcap"), dtype)
        scores = patch.add("Mul", patch.add("Tanh", patch.add("Div", scores, cap)), cap)
    rows = patch.add("Concat", *[positions] * (heads // shared), axis=1)
    behind = patch.add("Sub", add_with_axes(patch, "Unsqueeze", rows, [1, 3]), slots)
    hidden = patch.add("Less", behind, zero)
    if (window := site.get("local_window_size", -1)) > 0:
        hidden = patch.add("Or", hidden, patch.add("Greater", behind, patch.constant(window - 1)))
    weights = patch.add("Softmax", patch.add("Where", hidden, patch.constant(np.finfo(dtype).min, dtype), scores))
    mixed = _reshape(patch, patch.add("MatMul", weights, value), 0, heads, -1, size)
    _reshape(patch, patch.add("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, heads * size, to=node.output[0])


RULE = Rule(
    "plain-attention",
    "com.microsoft.GroupQueryAttention",
    _replacement,
    "Write GroupQueryAttention with plain operators ({}).",
    _is_modelled,
)
