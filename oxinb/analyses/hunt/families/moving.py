"""Operators that move, pick or make values without arithmetic."""

import math

import numpy as np
from onnx import helper, numpy_helper

from oxinb.analyses.hunt.draw import Draw, Family
from oxinb.graph.values import declaration


def _data(d: Draw, lowest: int = 1, highest: int = 8) -> tuple[str, list[int]]:
    shape = d.shape(lowest, highest)
    return d.tensor("x", shape, -9, 9), shape


def _indices(d: Draw, values: np.typing.ArrayLike, sizes: np.typing.ArrayLike, any_type: bool = True) -> str:
    negative = np.multiply(sizes, d.opset > 10 and d.maybe("negative indices"))
    kind = d.pick("type of indices", ("int64", "int32")) if any_type else "int64"
    return d.operand("indices", np.asarray(np.subtract(values, negative), kind))


def _reshape(d: Draw) -> None:
    x, shape = _data(d, 0)
    kept = d.pick("axes kept", range(len(shape) + 1))
    rest = d.pick("rest", ([math.prod(shape[kept:])], [-1], [1, -1], shape[kept:][::-1]))
    allowzero = d.pick("allowzero", (None, None, 1))
    d.node(x, shape=[*([0] * kept if not allowzero and d.maybe("zeros") else shape[:kept]), *rest], allowzero=allowzero)


def _squeeze(d: Draw) -> None:
    x, shape = _data(d, 0, 7)
    ones = [at for at, size in enumerate(shape) if size == 1]
    d.node(x, axes=[d.axis(len(shape) + 1)] if d.op == "Unsqueeze" else d.pick("axes", (ones[:1], ones, [])) or None)


def _flatten(d: Draw) -> None:
    x, shape = _data(d)
    d.node(x, axis=d.axis(len(shape)) + d.pick("past the axis", (0, 1)))


def _transpose(d: Draw) -> None:
    x, shape = _data(d)
    d.node(x, perm=d.random("perm").permutation(len(shape)) if d.maybe("with perm") else None)


def _repeat(d: Draw) -> None:
    shape = d.shape()
    if d.op == "Tile":
        d.node(d.tensor("x", shape), repeats=[d.pick(f"repeats {at}", (1, 2, 1, 2, 1, 0)) for at in range(len(shape))])
    else:
        d.node(
            d.tensor("x", d.broadcast(shape, "x")), shape=d.pick("shape is", (shape, shape, d.broadcast(shape, "s")))
        )


def _concat(d: Draw) -> None:
    x, shape = _data(d)
    axis, parts = d.axis(len(shape)), [x]
    for name in "bc"[: d.pick("further inputs", (1, 2, 0))]:
        shape[axis] = d.pick(f"length of {name}", (2, 1, 3, 0))
        parts.append(d.tensor(name, shape))
    d.node(*parts, axis=axis)


def _split(d: Draw) -> None:
    x, shape = _data(d)
    size = shape[axis := d.axis(len(shape))]
    sizes = d.pick("sizes", ([1, size - 1], None, [size], [size - 1, 0, 1]))
    d.node(x, outputs=len(sizes or "ab"), axis=axis, split=sizes, num_outputs=None if sizes else 2)


def _slice(d: Draw) -> None:
    x, shape = _data(d)
    axes, step = d.axes(len(shape)), d.pick("step", (None, 1, 2, -1, -2)) if d.opset > 9 else None
    start, end = d.pick("start", (1, 0, -1, -9, 9)), d.pick("end", (9, 2, -1, 0, -9))
    start, end = (end, start) if (step or 1) < 0 else (start, end)
    own = {"starts": start, "ends": end, "steps": step}
    lists = {name: None if each is None else [each] * len(axes) for name, each in own.items()}
    d.node(x, axes=d.pick("with axes", (axes, axes, None)), **lists)


def _pad(d: Draw) -> None:
    x, shape = _data(d)
    axes = d.axes(len(shape))
    ends = [d.pick(name, (1, 0, 2, -1, 4)) for name in ("pad before", "pad after")]
    listed = d.opset > 17 and d.maybe("with axes")
    pads = [
        end * (listed or at in np.mod(axes, len(shape)))
        for end in ends
        for at in (axes if listed else range(len(shape)))
    ]
    mode = d.pick("mode", ("constant", "reflect", "edge", "wrap")[: 3 + (d.opset > 18)])
    value = d.maybe("with value") or None
    d.node(
        x,
        pads=pads,
        mode=mode,
        axes=axes if listed else None,
        value=value and 2.0,
        constant_value=value and np.array(2, d.type()),
    )


def _gather(d: Draw) -> None:
    x, shape = _data(d)
    size = max(shape[axis := d.axis(len(shape))], 1)
    own = d.shape(0, 3, "indices") if d.op == "Gather" else [max(each - d.pick("fewer", (0, 1)), 1) for each in shape]
    own[:1] = [0] * len(own[:1]) if d.pick("no indices", [False] * 9 + [True]) else own[:1]
    d.node(x, _indices(d, d.random("indices").integers(size, size=own), size), axis=axis)


def _scatter(d: Draw) -> None:
    x, shape = _data(d)
    size = shape[axis := d.axis(len(shape))]
    count = min(d.pick("indices on the axis", (1, 2, 1, 2, 0)), size)
    at = d.random("indices").random(shape).argsort(axis).take(range(count), axis)  # none twice
    d.node(x, _indices(d, at, size), d.tensor("updates", at.shape), axis=axis)


def _by_tuples(d: Draw) -> None:
    x, shape = _data(d)
    batch = d.pick("batch_dims", range(min(len(shape), 3))) if d.op == "GatherND" and d.opset > 11 else 0
    sizes = shape[batch : batch + d.pick("depth", range(1, len(shape) - batch + 1))]
    every = d.random("indices").permutation(np.argwhere(np.ones(sizes)))
    at = every[: d.pick("tuples", (2, 1, 3, 2, 0))]
    at = np.broadcast_to(at[0] if d.maybe("one tuple") and len(at) else at, (*shape[:batch], *at.shape[-2:]))
    indices = _indices(d, at, sizes, any_type=False)
    updates = [d.tensor("updates", [*at.shape[:-1], *shape[len(sizes) :]])] if d.op == "ScatterND" else []
    d.node(x, indices, *updates, batch_dims=batch or None)


def _trilu(d: Draw) -> None:
    d.node(_data(d, 2)[0], k=d.pick("value of k", (None, 0, 1, -1, 9)), upper=d.pick("upper", (1, 0)))


def _blocks(d: Draw) -> None:
    (batch, channels, *sides), block = d.shape(4, 4), d.pick("blocksize", (2, 1, 3))
    deep = d.op == "DepthToSpace"
    shape = [batch, channels * block**2, *sides] if deep else [batch, channels, *(each * block for each in sides)]
    d.node(d.tensor("x", shape), blocksize=block, mode=d.pick("mode", ("DCR", "CRD")) if deep else None)


def _reverse_sequence(d: Draw) -> None:
    (x, shape), time = _data(d, 2), d.pick("time_axis", (0, 1))
    lengths = d.random("lengths").integers(shape[time] + 1, size=shape[1 - time])
    d.node(x, d.operand("lengths", lengths), time_axis=time, batch_axis=1 - time)


def _one_hot(d: Draw) -> None:
    indices = d.tensor("x", shape := d.shape(0, 7), d.pick("lowest index", (0, -4)), 4, "int64")
    values = np.array([1, 5], d.pick("type", ("float32", "int64", "int32")))
    d.node(
        indices,
        d.setting("depth", d.pick("value of depth", (5, 3, [5], 1))),
        d.operand("values", values),
        axis=d.axis(len(shape) + 1),
    )


def _made(d: Draw) -> None:
    if d.op == "EyeLike":
        d.node(_data(d, 2, 2)[0], k=d.pick("k", (0, 1, -1, 9)))
    elif d.op == "Range":
        numbers = {"start": (0, 3, -2), "limit": (7, 0, -5), "delta": (1, 2, -2)}
        d.node(*(d.setting(name, d.pick(f"value of {name}", each), d.type()) for name, each in numbers.items()))
    else:
        value = numpy_helper.from_array(np.array([2], d.pick("type", ("float32", "int64", "float16", "bool"))))
        d.node(d.setting("shape", d.shape()), value=value)


def _sequences(d: Draw) -> None:
    x = d.tensor("x", shape := d.shape(1, 7), dtype="float32")
    other, position = d.tensor("b", shape, dtype="float32"), d.pick("value of position", (0, 1, -1))
    sequence = d.node(x, other, op="SequenceConstruct")
    if d.op in ("SequenceInsert", "SequenceErase"):
        sequence = d.node(sequence, *[x] * (d.op == "SequenceInsert"), position=position)
    if d.op in ("SequenceAt", "SequenceLength"):
        d.node(sequence, position=position)
    else:
        d.node(sequence, op="ConcatFromSequence", axis=d.axis(len(shape)), new_axis=d.pick("new_axis", (0, 1)))


def _optional(d: Draw) -> None:
    d.node(d.node(d.tensor("x", d.shape(), dtype="float32"), op="Optional"))


def _branches(d: Draw) -> None:
    x, other = d.tensor("x", d.shape(), dtype="float32"), np.ones(d.pick("length of the constant", (2, 1, 0)), "f")
    bodies = {}
    for name, op in (("then_branch", "Neg"), ("else_branch", "Abs")):
        made = [f"{name}_computed", f"{name}_constant"]
        constant = helper.make_node("Constant", [], made[1:], value=numpy_helper.from_array(other))
        outputs = [declaration(each, None) for each in made]
        bodies[name] = helper.make_graph([helper.make_node(op, [x], made[:1]), constant], name, [], outputs)
    d.node(d.setting("condition", d.maybe("value of condition"), bool), outputs=2, **bodies)


FAMILIES: dict[str, Family] = {
    "Reshape": _reshape,
    "Squeeze Unsqueeze": _squeeze,
    "Flatten": _flatten,
    "Transpose": _transpose,
    "Expand Tile": _repeat,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather GatherElements": _gather,
    "Scatter ScatterElements": _scatter,
    "GatherND ScatterND": _by_tuples,
    "Trilu": _trilu,
    "DepthToSpace SpaceToDepth": _blocks,
    "ReverseSequence": _reverse_sequence,
    "OneHot": _one_hot,
    "OptionalGetElement OptionalHasElement": _optional,
    "If": _branches,
    "ConstantOfShape EyeLike Range": _made,
    "ConcatFromSequence SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength": _sequences,
}
