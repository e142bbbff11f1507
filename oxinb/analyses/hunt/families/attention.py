"""The runtime's own operators for transformers."""

from typing import Any

import numpy as np

from oxinb.analyses.hunt.draw import Draw, Family
from oxinb.analyses.hunt.families.quantised import integers

_SIZE, _POSITIONS = 16, 16


def _sizes(d: Draw) -> tuple[int, int, int]:
    return d.pick("batch", (1, 2)), d.pick("length", (3, 1, 4)), d.pick("heads", (2, 1, 4))


def _mask(d: Draw, batch: int, keys: int) -> str:
    kind, lengths = d.pick("kind of mask", (None, "lengths", "padding")), np.arange(batch) % keys + max(keys - 1, 1)
    lengths = np.minimum(lengths, keys)
    return (
        d.operand("mask", (lengths if kind == "lengths" else np.arange(keys) < lengths[:, None]).astype("i4"))
        if kind
        else ""
    )


def _tables(d: Draw, half: int) -> list[str]:
    angles = np.arange(_POSITIONS)[:, None] * 0.7 ** np.arange(half)
    return [d.operand(each.__name__, each(angles).astype(d.type()), ["stored"]) for each in (np.cos, np.sin)]


def _multi_head(d: Draw) -> None:
    batch, length, heads = _sizes(d)
    keys, past, width = d.pick("keys", (length, 5)), d.pick("past", (0, 0, 2)), heads * _SIZE
    inputs = [d.tensor(name, [batch, own, width], -1, 1) for name, own in (("x", length), ("k", keys), ("v", keys))]
    inputs += d.optional("bias", [3 * width], -1, 1), _mask(d, batch, past + keys)
    leading = d.pick("axes of attention_bias", ([batch, heads], [1, heads], [1, 1]))
    inputs.append(d.optional("attention_bias", [*leading, length, past + keys]))
    inputs += [d.tensor(name, [batch, heads, past, _SIZE], -1, 1) for name in ("past_k", "past_v") if past]
    named = {"unidirectional": d.pick("unidirectional", (0, 0, 1)), "scale": d.pick("scale", (None, 0.5))}
    d.node(*inputs, outputs=3 if past else 1, num_heads=heads, **named)


def _packed(d: Draw) -> None:
    batch, length, heads = _sizes(d)
    shapes = [batch, length, width := heads * _SIZE], [width, 3 * width]
    if d.op == "Attention":
        inputs = [d.tensor("x", shapes[0], -1, 1), d.tensor("w", shapes[1], -0.3, 0.3), d.tensor("bias", [3 * width])]
        inputs += _mask(d, batch, length), "", d.optional("attention_bias", [batch, heads, length, length])
    else:
        inputs = [
            integers(d, "x", shapes[0]),
            integers(d, "w", shapes[1], "w"),
            d.tensor("bias", [3 * width], -1, 1, "f"),
        ]
        inputs += [*(d.tensor(name, (), 0.005, 0.01, "f") for name in ("x_scale", "w_scale")), _mask(d, batch, length)]
        inputs += integers(d, "x_zero", ()), integers(d, "w_zero", (), "w")
    d.node(*inputs, num_heads=heads, scale=d.pick("scale", (None, 0.5)))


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
    options = {"local_window_size": 2, "do_rotary": 1, "scale": 0.5, "softcap": 1.0}
    named: dict[str, Any] = {name: d.pick(name, (None, None, None, value)) for name, value in options.items()}
    inputs += _tables(d, _SIZE // 2) if named["do_rotary"] else ()
    d.node(*inputs, outputs=3, num_heads=heads, kv_num_heads=shared, **named)


def _rotary(d: Draw) -> None:
    (batch, length, heads), rotated = _sizes(d), d.pick("rotary_embedding_dim", (0, 0, 8))
    x = d.tensor("x", d.pick("layout", ([batch, length, heads * _SIZE], [batch, heads, length, _SIZE])))
    positions = d.tensor("positions", [1] if d.maybe("an offset") else [batch, length], 0, 8, "int64")
    named = {"interleaved": d.pick("interleaved", (0, 1)), "rotary_embedding_dim": rotated, "num_heads": heads}
    d.node(x, positions, *_tables(d, (rotated or _SIZE) // 2), **named)


def _embedding(d: Draw) -> None:
    (batch, length, _), segments = _sizes(d), d.maybe("with segments")
    ids = d.tensor("x", [batch, length], 0, 7, "int32"), d.optional("segments", [batch, length], 0, 1, "int32")
    tables = [d.tensor(name, [8, _SIZE], dtype="f") for name in ("words", "places", "kinds")[: 2 + segments]]
    norm = [d.tensor(name, [_SIZE], dtype="f") for name in ("gamma", "beta")]
    d.node(*ids, *tables, *[""] * (not segments), *norm, _mask(d, batch, length), outputs=2)


FAMILIES: dict[str, Family] = {
    "ms.MultiHeadAttention": _multi_head,
    "ms.Attention ms.QAttention": _packed,
    "ms.GroupQueryAttention": _grouped,
    "ms.RotaryEmbedding": _rotary,
    "ms.EmbedLayerNormalization": _embedding,
}
