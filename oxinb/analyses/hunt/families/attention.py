"""The runtime's own operators for transformers."""

from typing import Any

import numpy as np

from oxinb.analyses.hunt.draw import Draw, Family
from oxinb.analyses.hunt.families.quantised import floats, integers, zero_point

_SIZE, _POSITIONS = 16, 16


def _sizes(d: Draw) -> tuple[int, int, int]:
    return d.pick("batch", (1, 2)), d.pick("length", (3, 1, 4)), d.pick("heads", (2, 1, 4))


def _mask(d: Draw, batch: int, queries: int, keys: int) -> str:
    kind = d.pick("kind of mask", (None, None, "lengths", "padding", "padding", "ends and starts", "for each query"))
    lengths = np.minimum(np.arange(batch) % keys + max(keys - 1, 1), keys)
    padding = np.arange(keys) < lengths[:, None]
    masks = {
        "lengths": lengths,
        "padding": padding,
        "ends and starts": np.concatenate([lengths, np.minimum(lengths - 1, 1)]),
        "for each query": padding[:, None] & np.tri(queries, keys, dtype=bool),
    }
    return d.operand("mask", masks[kind].astype("i4")) if kind else ""


def _bias(d: Draw, batch: int, heads: int, queries: int, keys: int) -> str:
    leading = d.pick("axes of attention_bias", ([batch, heads], [1, heads], [1, 1], [batch, 1]))
    return d.optional("attention_bias", [*leading, queries, keys])


def _tables(d: Draw, half: int) -> list[str]:
    angles = np.arange(_POSITIONS)[:, None] * 0.7 ** np.arange(half)
    return [d.operand(each.__name__, each(angles).astype(d.type()), ["stored"]) for each in (np.cos, np.sin)]


def _multi_head(d: Draw) -> None:
    batch, length, heads = _sizes(d)
    keys, past = d.pick("keys", (length, 5)), d.pick("past", (0, 0, 2))
    sizes = {
        "k": (size := d.pick("head size", (_SIZE, _SIZE, 5))),
        "v": d.pick("head size of v", (size, size, size, 8)),
    }
    by_head = d.rarely("keys and values by head")
    inputs = [d.tensor("x", [batch, length, heads * size], -1, 1)]
    for name, own in sizes.items():
        inputs.append(d.tensor(name, [batch, heads, keys, own] if by_head else [batch, keys, heads * own], -1, 1))
    inputs += d.optional("bias", [heads * (2 * size + sizes["v"])], -1, 1), _mask(d, batch, length, past + keys)
    inputs.append(_bias(d, batch, heads, length, past + keys))
    inputs += [d.tensor(f"past_{name}", [batch, heads, past, own], -1, 1) for name, own in sizes.items() if past]
    outputs = d.pick("outputs", (3, 3, 3, 4) if past else (1, 1, 1, 3, [0, 3]))
    named = d.options(unidirectional=1, scale=0.5, mask_filter_value=-2.0)
    d.node(*inputs, outputs=outputs, num_heads=heads, **named)


def _packed(d: Draw) -> None:
    batch, length, heads = _sizes(d)
    x, width = [batch, length, d.pick("width of x", (heads * _SIZE, 6))], heads * _SIZE
    named = d.options(scale=0.5, mask_filter_value=-2.0)
    if d.op == "Attention":
        named |= d.options(qkv_hidden_sizes=[width, width, heads * 8])
        total = sum(named["qkv_hidden_sizes"] or [width] * 3)
        inputs = [d.tensor("x", x, -1, 1), d.tensor("w", [x[2], total], -0.3, 0.3)]
        inputs.append("" if d.rarely("without bias") else d.tensor("bias", [total]))
        inputs += _mask(d, batch, length, length), "", _bias(d, batch, heads, length, length)
    else:
        columns, past = d.pick("shape of w_scale", ([], [], [3 * width])), d.pick("past", (0, 0, 2))
        inputs = [integers(d, "x", x), integers(d, "w", [x[2], 3 * width], "w")]
        inputs.append(d.tensor("bias", [3 * width], -1, 1, floats(d)))
        inputs += [d.tensor(name, own, 0.005, 0.01, floats(d)) for name, own in (("x_scale", []), ("w_scale", columns))]
        inputs += _mask(d, batch, length, past + length), zero_point(d, "x"), zero_point(d, "w", columns, "w")
        inputs.append(d.tensor("past_kv", [2, batch, heads, past, _SIZE], -1, 1, floats(d)) if past else "")
        named |= d.options(unidirectional=1) | {"outputs": 2 if past else 1}
    d.node(*inputs, num_heads=heads, **named)


def _grouped(d: Draw) -> None:
    batch, length, shared = _sizes(d)
    heads, cache = shared * d.pick("heads of a group", (2, 1)), d.pick("cache", ("none", "empty", "grows", "fixed"))
    past = 3 * (cache in ("grows", "fixed"))
    widths = [heads + 2 * shared] if d.pick("packed", (False, False, True)) else [heads, shared, shared]
    inputs = [d.tensor(name, [batch, length, own * _SIZE], -1, 1) for name, own in zip("xkv", widths, strict=False)]
    inputs += [""] * (3 - len(inputs))
    for name in ("past_k", "past_v"):
        values = d.random(name).uniform(-1, 1, (batch, shared, past, _SIZE)).astype(d.type())
        room = (0, 0), (0, 0), (0, 8 * (cache == "fixed")), (0, 0)
        inputs.append("" if cache == "none" else d.operand(name, np.pad(values, room), ["fed"]))
    inputs += d.setting("last", [past + length - 1] * batch, "i4"), d.setting("total", past + length, "i4")
    named = d.options(local_window_size=2, do_rotary=1, scale=0.5, softcap=1.0)
    if named["do_rotary"]:
        named |= d.options(rotary_interleaved=1)
        inputs += *_tables(d, _SIZE // 2), d.optional("positions", [batch, length], 0, 8, "int64")
    rare = d.pick("rare option", (None, None, None, "attention_bias", "head_sink", "smooth_softmax", "qk_output"))
    inputs += [""] * (10 - len(inputs))
    inputs.append(d.tensor(rare, [batch, heads, length, past + length]) if rare == "attention_bias" else "")
    inputs.append(d.tensor(rare, [heads]) if rare == "head_sink" else "")
    named |= {rare: 1} if rare in ("smooth_softmax", "qk_output") else {}
    d.node(*inputs, outputs=3 + (rare == "qk_output"), num_heads=heads, kv_num_heads=shared, **named)


def _rotary(d: Draw) -> None:
    (batch, length, heads), rotated = _sizes(d), d.pick("rotary_embedding_dim", (0, 0, 8))
    x = d.tensor("x", d.pick("layout", ([batch, length, heads * _SIZE], [batch, heads, length, _SIZE])))
    positions = d.tensor("positions", [1] if d.maybe("an offset") else [batch, length], 0, 8, "int64")
    named: dict[str, Any] = {"interleaved": d.pick("interleaved", (0, 1)), "rotary_embedding_dim": rotated}
    named |= {"num_heads": d.pick("num_heads", (heads, heads, None))} | d.options(scale=0.5)
    d.node(x, positions, *_tables(d, (rotated or _SIZE) // 2), **named)


def _embedding(d: Draw) -> None:
    (batch, length, _), segments = _sizes(d), d.maybe("with segments")
    ids = d.tensor("x", [batch, length], 0, 7, "int32"), d.optional("segments", [batch, length], 0, 1, "int32")
    most = d.factor(floats(d))
    tables = [
        d.tensor(name, [8, _SIZE], -most, most, floats(d)) for name in ("words", "places", "kinds")[: 2 + segments]
    ]
    inputs = [*ids, *tables, *[""] * (not segments), *(d.tensor(name, [_SIZE], dtype=floats(d)) for name in "gb")]
    positions = [d.pick("rows of positions", (batch, 1)), length]
    inputs += _mask(d, batch, length, length), d.optional("positions", positions, 0, 7, "int32")
    d.node(*inputs, outputs=d.pick("outputs", (2, 3, 1)), **d.options(epsilon=0.1, mask_index_type=0))


FAMILIES: dict[str, Family] = {
    "ms.MultiHeadAttention": _multi_head,
    "ms.Attention ms.QAttention": _packed,
    "ms.GroupQueryAttention": _grouped,
    "ms.RotaryEmbedding": _rotary,
    "ms.EmbedLayerNormalization": _embedding,
}
