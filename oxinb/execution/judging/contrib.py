"""ONNX Runtime's own operators in plain numpy, for a third opinion. ONNX's reference evaluator has none of them.

Each takes the node's inputs in order and its attributes by name. An attribute that it does not know raises an error, so
that no answer comes from ignoring one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oxinb.graph.values import Array

_Optional = Array | None
_erf = np.vectorize(math.erf, otypes=[np.float64])


def _gelu(x: Array, bias: Any = None) -> Array:
    x = x if bias is None else x + bias
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


def _fast_gelu(x: Array, bias: _Optional = None) -> Array:
    x = x if bias is None else x + bias
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return np.asarray(x / (1 + np.exp(-alpha * x)))


def _rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return np.asarray(x / np.sqrt(np.mean(x * x, axes, keepdims=True) + epsilon) * scale)


def _skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: _Optional = None, *, epsilon: float = 1e-12
) -> list[_Optional]:
    total = x + skip.reshape(skip.shape[-x.ndim :]) + (0 if bias is None else bias)
    return [_rms_norm(total, scale, epsilon=epsilon), None, None, total]


def _skip_norm(
    x: Array, skip: Array, scale: Array, shift: _Optional = None, bias: _Optional = None, *, epsilon: float = 1e-12
) -> list[_Optional]:
    total = x + skip.reshape(skip.shape[-x.ndim :]) + (0 if bias is None else bias)
    normal = _rms_norm(total - total.mean(-1, keepdims=True), scale, epsilon=epsilon)
    return [normal + (0 if shift is None else shift), None, None, total]


def _matmul_nbits(
    x: Array,
    packed: Array,
    scales: Array,
    zeros: _Optional = None,
    groups: Any = None,
    bias: _Optional = None,
    **given: int,
) -> Array:
    columns, bits = given["N"], given.get("bits", 4)

    def unpacked(data: Array) -> Array:
        return np.reshape((data.reshape(columns, -1, 1) >> np.arange(0, 8, bits)) & (2**bits - 1), (columns, -1))

    blocks = np.arange(given["K"]) // given["block_size"] if groups is None else groups[: given["K"]]
    middle: Any = 2 ** (bits - 1)
    if zeros is not None:
        middle = (unpacked(zeros) if zeros.dtype == np.uint8 else zeros.reshape(columns, -1))[:, blocks]
    weights = (unpacked(packed)[:, : given["K"]] - middle) * scales.reshape(columns, -1)[:, blocks]
    return np.asarray(x @ weights.T + (0 if bias is None else bias))


def _split_heads(x: Array, heads: int) -> Array:
    """Reshape [batch, position, width] to [batch, head, position, width]."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _attend(
    query: Array, key: Array, value: Array, scale: float, added: Any, softcap: float = 0, sink: Any = -np.inf
) -> Array:
    """Compute scaled dot-product attention. `sink` is, for each head, the score of a key that has no value."""
    key, value = (np.repeat(side, query.shape[1] // side.shape[1], 1) for side in (key, value))
    scores = query @ key.swapaxes(2, 3) * (scale or query.shape[3] ** -0.5)
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + added
    total = np.logaddexp(np.logaddexp.reduce(scores, -1, keepdims=True), np.reshape(sink, (-1, 1, 1)))
    attended: Array = (np.exp(scores - total) @ value).swapaxes(1, 2)
    return attended.reshape(*attended.shape[:2], -1)


def _causal_mask(positions: Array, keys: int, window: int = -1) -> Array:
    """Return the causal mask to add to the scores of queries at these positions."""
    behind = positions[..., None] - np.arange(keys)
    return np.where((behind >= 0) & ((behind < window) | (window < 0)), 0.0, -np.inf)


def _unmasked_keys(mask: Array, batch: int, keys: int) -> Array:
    """Return which keys a padding mask keeps. It holds flags, or each row's end and then perhaps each row's start."""
    if mask.ndim > 1:
        return mask.reshape(batch, 1, -1, mask.shape[-1]) > 0
    starts = mask[batch:] if len(mask) == 2 * batch else np.zeros(batch)
    return (np.arange(keys) >= starts.reshape(-1, 1, 1, 1)) & (np.arange(keys) < mask[:batch].reshape(-1, 1, 1, 1))


def _multi_head_attention(
    query: Array,
    key: Any = None,
    value: Any = None,
    bias: _Optional = None,
    mask: _Optional = None,
    added: _Optional = None,
    past_key: _Optional = None,
    past_value: _Optional = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -1e4,
) -> list[_Optional]:
    if value is None:  # packed: batch, position, head, part, width
        packed = query if key is None else key
        parts = [part.reshape(*part.shape[:2], -1) for part in np.moveaxis(packed, 3, 0)]
        query, key, value = [query, *parts][-3:]
    if bias is not None:
        biases = np.split(bias, [query.shape[2], 2 * query.shape[2]])
        query, key, value = (
            part + own if part.ndim == 3 else part for part, own in zip((query, key, value), biases, strict=True)
        )
    query, key, value = (_split_heads(part, num_heads) for part in (query, key, value))
    if past_key is not None and past_value is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    keys, total = key.shape[2], 0 if added is None else added
    if unidirectional:
        total = total + _causal_mask(np.arange(keys - query.shape[2], keys), keys)
    if mask is not None:
        total = total + np.where(_unmasked_keys(mask, len(query), keys), 0, mask_filter_value)
    return [_attend(query, key, value, scale, total), key, value]


def _attention(
    x: Array,
    weights: Array,
    bias: _Optional = None,
    mask: _Optional = None,
    past: _Optional = None,
    added: _Optional = None,
    **given: Any,
) -> list[_Optional]:
    sizes = given.pop("qkv_hidden_sizes", None)
    query, key, value = np.split(x @ weights + (0 if bias is None else bias), np.cumsum(sizes)[:2] if sizes else 3, -1)
    y, *present = _multi_head_attention(query, key, value, None, mask, added, *(() if past is None else past), **given)
    return [y, None if sizes and sizes[1] != sizes[2] else np.array(present)]


def _rotated(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Rotate pairs of features, which are neighbours if `interleaved`, and else half a width apart."""
    half = cos.shape[-1]
    first, second = (
        (np.s_[..., : 2 * half : 2], np.s_[..., 1 : 2 * half : 2])
        if interleaved
        else (np.s_[..., :half], np.s_[..., half : 2 * half])
    )
    result = x.copy()
    result[first], result[second] = x[first] * cos - x[second] * sin, x[second] * cos + x[first] * sin
    return result


def _rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Array:
    """Compute RotaryEmbedding. `scale` is for making a cache, so it is ignored with one that is given."""
    heads = _split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    at = (positions.reshape(1, 1) + np.arange(heads.shape[2]) if positions.size == 1 else positions)[:, None]
    half = rotary_embedding_dim // 2 or cos.shape[1]
    result = _rotated(heads, cos[at, :half], sin[at, :half], interleaved)
    return result if x.ndim == 4 else result.swapaxes(1, 2).reshape(x.shape)


def _group_query_attention(
    query: Array,
    key: _Optional,
    value: _Optional,
    past_key: _Optional,
    past_value: _Optional,
    last: Array,
    total: Array,
    cos: _Optional = None,
    sin: _Optional = None,
    positions: _Optional = None,
    added: _Optional = None,
    sink: _Optional = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[_Optional]:
    if key is None or value is None:
        query, key, value = np.split(
            _split_heads(query, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1
        )
    query, key, value = (
        _split_heads(query, num_heads),
        _split_heads(key, kv_num_heads),
        _split_heads(value, kv_num_heads),
    )
    count, starts = query.shape[2], last.reshape(-1, 1, 1) + 1 - query.shape[2]
    if starts.min() < 0:
        raise NotImplementedError("what a prompt's padding gives is not defined")
    places = starts + np.arange(count)
    if do_rotary and cos is not None and sin is not None:
        at = places if positions is None else positions[:, None]
        at = at.flat[0] + places if count == total.item() else at  # of a first prompt, only the first position counts
        query, key = (_rotated(side, cos[at], sin[at], rotary_interleaved) for side in (query, key))
    presents, keys = [], total.item()
    for past, new in ((past_key, key), (past_value, value)):
        present = np.zeros((*new.shape[:2], max(keys, 0 if past is None else past.shape[2]), new.shape[3]))
        for row, start in enumerate(starts.ravel()):
            present[row, :, :start] = 0 if past is None else past[row, :, :start]
            present[row, :, start : start + count] = new[row]
        presents.append(present)
    mask = _causal_mask(places, keys, local_window_size) + (0 if added is None else added[..., :keys])
    sink_score = (0 if smooth_softmax > 0 else -np.inf) if sink is None else sink
    return [
        _attend(query, presents[0][:, :, :keys], presents[1][:, :, :keys], scale, mask, softcap, sink_score),
        *presents,
    ]


OPERATORS: dict[str, Callable[..., Array | list[_Optional]]] = {
    "SimplifiedLayerNormalization": _rms_norm,
    "com.microsoft.Attention": _attention,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.FastGelu": _fast_gelu,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.MatMulNBits": _matmul_nbits,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
