"""Stores weights in 8 or 4 bits, in forms that DirectML runs. The arithmetic stays in floats.

Each weight is kept once, in the layout of MatMulNBits, whatever reads it. Products take it as it is, a table's rows are
dequantised after they are looked up, and any other weight is dequantised on each call. That starts with a
DequantizeLinear, which the runtime never folds, and whose scale is 1, because DirectML gets scales for each axis or
block wrong.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.values import Array, numpy_type
from oxinb.rewrites.patch import Patch, patched
from oxinb.rewrites.slicing import (
    FIRST_OPSET_WITH_PADS_INPUT,
    FIRST_OPSET_WITH_WHERE,
    add_reshape,
    add_slice,
    add_with_axes,
)

_FEWEST_ELEMENTS, _SMALLEST_BLOCK = 1024, 16
_LARGEST_BLOCK = {8: 128, 4: 32}  # weights that share a scale
_HIGHEST_INDEX_RANK = 2  # DirectML dequantises no more than four axes
_FIRST_OPSET_WITH_DEQUANTIZE = 10
# The inputs that take a layer's weights.
_READERS = {
    **dict.fromkeys(("MatMul", "Gemm", "Einsum", "ms.FusedMatMul"), (0, 1)),
    **dict.fromkeys(("Conv", "ConvTranspose", "ms.Attention"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2)),
    "Gather": (0,),
}


@dataclass(frozen=True)
class Use:
    """A node that reads a weight at the input `position`, perhaps after a Transpose."""

    site: Site
    position: int
    is_transposed: bool

    @property
    def axis(self) -> int | None:
        """The axis of a stored matrix along which its blocks must lie, for this node to read them as they are."""
        site, along = self.site, None
        if site.key == "Gather" and site.get("axis") in (0, -2):
            along = 1
        elif site.key == "Gemm" and self.position == 1 and not site.get("transA"):
            along = site.get("transB")
        elif site.key == "MatMul" and self.position == 1 and site.rank() in (0, 2, 3, 4):  # DirectML's, or unknown
            along = 0
        return None if along is None else along ^ self.is_transposed


@dataclass(frozen=True)
class Weight:
    """A stored tensor, seen as `rows` of `length` values, each of which is cut into blocks."""

    name: str
    tensor: TensorProto
    uses: tuple[Use, ...]

    @property
    def is_by_column(self) -> bool:
        """Whether its rows are the columns of a stored matrix."""
        return len(self.tensor.dims) == 2 and next((use.axis for use in self.uses if use.axis is not None), 1) == 0

    @property
    def rows(self) -> int:
        dims = self.tensor.dims
        is_convolved = self.uses[0].site.key.startswith("Conv")
        return int(dims[1] if self.is_by_column else dims[0] if is_convolved else math.prod(dims[:-1]))

    @property
    def length(self) -> int:
        return int(math.prod(self.tensor.dims) // self.rows)

    def block(self, bits: int) -> int:
        """The largest block size that divides a row. Where none does, rows are padded."""
        sizes = (size for size in (128, 64, 32, 16) if size <= _LARGEST_BLOCK[bits] and not self.length % size)
        return next(sizes, 32)

    def size(self, bits: int | None = None) -> int:
        """Its size in bytes when packed in that many bits, with the scales; without `bits`, as it is stored now."""
        width = np.dtype(numpy_type(self.tensor.data_type)).itemsize
        if bits is None:
            return self.rows * self.length * width
        return self.rows * -(-self.length // self.block(bits)) * (self.block(bits) * bits // 8 + width)


def packable(graph: ModelGraph) -> dict[str, Weight]:
    """Find the float weights that only layers read, in running order.

    Small ones are left out, and those that a caller may override.
    """
    found = []
    for name, tensor in graph.stored.items():
        is_large = len(tensor.dims) > 1 and math.prod(tensor.dims) >= _FEWEST_ELEMENTS
        if is_large and tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16) and name not in graph.defaults:
            uses = list(_uses(graph, name, len(tensor.dims) == 2, False))
            if uses and all(uses):
                found.append(Weight(name, tensor, tuple(filter(None, uses))))
    order = {node.name: at for at, node in enumerate(graph.nodes)}
    found.sort(key=lambda weight: order[weight.uses[0].site.node.name])
    return {weight.name: weight for weight in found if weight.length >= _SMALLEST_BLOCK}


def _uses(graph: ModelGraph, name: str, is_matrix: bool, is_transposed: bool) -> Iterator[Use | None]:
    """Yield each use of a weight, and None for a reader that is no layer.

    It looks through Identity and Transpose, with which exporters tie weights.
    """
    if graph.is_output(name):
        yield None
    for node, position in graph.consumers(name):
        site = graph.site(node)
        if site.key == "Identity" or (site.key == "Transpose" and is_matrix):
            swaps_axes = site.key == "Transpose" and list(site.get("perm", [1, 0])) == [1, 0]
            yield from _uses(graph, node.output[0], is_matrix, is_transposed ^ swaps_axes)
        else:
            yield Use(site, position, is_transposed) if position in _READERS.get(site.key, ()) else None


def with_packed(graph: ModelGraph, bits: Mapping[str, int]) -> ModelProto:
    """Return the model with these weights of `packable` in 8 or 4 bits. One with a NaN or an Inf stays as it is."""
    taken, weights = walk.defined_anywhere(graph.proto.graph), packable(graph)
    packs, readers = dict[str, _PackedWeight](), dict[str, list[tuple[Use, _PackedWeight]]]()
    for name, width in bits.items():
        if np.isfinite(values := graph.read(weights[name].tensor)).all():
            packs[name] = pack = _PackedWeight.of(weights[name], values, width, taken)
            for use in pack.weight.uses:
                readers.setdefault(use.site.node.name, []).append((use, pack))
    nodes = [graph.by_id[node_id] for node_id in readers]
    after, _ = patched(graph, nodes, lambda patch: _replacement(patch, readers[patch.site.node.name]))
    proto = after.proto if packs else graph.edit()
    walk.allow_unlisted_weights(proto)
    removed = set(packs)
    for node in graph.nodes:
        if graph.site(node).key in ("Identity", "Transpose") and node.input[0] in removed:
            removed.update(node.output)
    for _, scope in list(walk.graphs(proto.graph)):
        defined = walk.defined(scope)
        walk.remove(scope.node, lambda node: not removed.isdisjoint(node.output))
        walk.remove_named(scope.initializer, removed)
        walk.remove_named(scope.value_info, removed)
        scope.initializer.extend(
            part for name in packs if name in defined for part in (packs[name].steps, packs[name].scales)
        )
    return proto


@dataclass(frozen=True)
class _PackedWeight:
    """A quantised weight.

    `steps` are [rows, blocks, bytes], counted from the middle of their range. `scales` are [rows, blocks].
    """

    weight: Weight
    bits: int
    steps: TensorProto
    scales: TensorProto

    @classmethod
    def of(cls, weight: Weight, values: Array, bits: int, taken: set[str]) -> "_PackedWeight":
        # The kernels behind MatMulNBitsQuantizer, whose module turns on logging for the whole notebook.
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits, quantize_matmul_8bits

        block, rows = weight.block(bits), weight.rows
        columns = values if weight.is_by_column else values.reshape(rows, -1).T
        padded = np.ascontiguousarray(np.pad(columns, ((0, -len(columns) % block), (0, 0))), np.float32)
        blocks = len(padded) // block
        steps, scales = np.zeros((rows, blocks, block * bits // 8), np.uint8), np.zeros((rows, blocks), np.float32)
        quantise = quantize_matmul_8bits if bits == 8 else quantize_matmul_4bits
        quantise(steps, padded, scales, np.zeros((rows, blocks), np.uint8), block, rows, len(padded), True)
        names = (walk.fresh_name(f"{weight.name}_{part}", taken) for part in (f"int{bits}", "scales"))
        return cls(weight, bits, *map(numpy_helper.from_array, (steps, scales.astype(values.dtype)), names))

    @property
    def padded_length(self) -> int:
        return int(self.scales.dims[1]) * self.weight.block(self.bits)

    def constant(self, patch: Patch, value: float) -> str:
        return patch.constant(value, numpy_type(self.scales.data_type))


def _replacement(patch: Patch, reads: list[tuple[Use, _PackedWeight]]) -> None:
    site, (use, pack) = patch.site, reads[0]
    reads_as_packed = (
        not reads[1:] and len(pack.weight.tensor.dims) == 2 and use.axis == int(not pack.weight.is_by_column)
    )
    can_pad = site.rank() and site.graph.opset >= FIRST_OPSET_WITH_PADS_INPUT
    if reads_as_packed and site.key == "Gather":
        _look_up(patch, pack)
    elif reads_as_packed and (can_pad or pack.padded_length == pack.weight.length):
        _multiply(patch, pack)
    else:
        one = _add_delayed_one(patch, {use.position for use, _ in reads})
        inputs = {use.position: _dequantise_weight(patch, pack, use, one) for use, pack in reads}
        node = patch.keep()
        for position, name in inputs.items():
            node.input[position] = name


def _multiply(patch: Patch, pack: _PackedWeight) -> None:
    """Replace a product by a MatMulNBits, with whole blocks and no bias, as DirectML requires."""
    site, node, weight = patch.site, patch.site.node, pack.weight
    data, dims = node.input[0], site.lasting_dims() or ()
    # It would dequantise the weight once for each item of a batch, so batches become further rows.
    is_batched = any(size != 1 for size in dims[:-2])
    if is_batched:
        data = patch.add("Flatten", data, axis=site.rank() - 1)
    if missing := pack.padded_length - weight.length:
        data = patch.add("Pad", data, patch.constant([0] * (3 if is_batched else 2 * site.rank() - 1) + [missing]))
    sizes: dict[str, Any] = {"K": pack.padded_length, "N": weight.rows, "block_size": weight.block(pack.bits)}
    product = patch.add("com.microsoft.MatMulNBits", data, pack.steps.name, pack.scales.name, bits=pack.bits, **sizes)
    if is_batched and (shape := site.fixed_shape(node.input[0])):
        add_reshape(patch, product, patch.constant([*shape[:-1], weight.rows]), may_be_empty=0 in shape)
    elif is_batched:
        outer = add_slice(patch, patch.add("Shape", node.input[0]), [0], [site.rank() - 1], [0])
        add_reshape(patch, product, patch.add("Concat", outer, patch.constant([weight.rows]), axis=0))
    if site.get("alpha", 1) != 1:
        product = patch.add("Mul", product, pack.constant(patch, site.get("alpha")))
    if site.has_input(2):
        beta, bias = site.get("beta", 1), node.input[2]
        patch.add("Add", product, bias if beta == 1 else patch.add("Mul", bias, pack.constant(patch, beta)))
    patch.finish()


def _look_up(patch: Patch, pack: _PackedWeight) -> None:
    """Gather the packed rows and their scales, and dequantise only those."""
    node, dims = patch.site.node, patch.site.input(1).dims
    dims = None if dims and len(dims) > _HIGHEST_INDEX_RANK else dims
    indices = node.input[1] if dims is not None else patch.add("Reshape", node.input[1], patch.constant([-1]))
    steps, scales = (patch.add("Gather", part.name, indices) for part in (pack.steps, pack.scales))
    rows = _dequantise_rows(patch, pack, steps, scales, patch.constant(1, np.float32), 1 if dims is None else len(dims))
    if dims is None:
        shape = patch.add("Concat", patch.add("Shape", node.input[1]), patch.constant([pack.weight.length]), axis=0)
        patch.add("Reshape", rows, shape)
    patch.finish()


def _add_delayed_one(patch: Patch, weights: set[int]) -> str:
    """Add a scale of 1 that depends on the layer's data.

    DirectML would otherwise dequantise every weight at the start of a call, and hold them all.
    """
    site, one = patch.site, patch.constant(1, np.float32)
    at = 1 if 0 in weights else 0
    if at in weights or not site.has_input(at) or not site.rank(at) or site.graph.opset < FIRST_OPSET_WITH_WHERE:
        return one
    axes = list(range(site.rank(at)))
    corner = add_slice(patch, site.node.input[at], [0] * len(axes), [1] * len(axes), axes)
    value = patch.add("ReduceMax", corner, keepdims=0)
    return patch.add("Where", patch.add("Greater", value, value), one, one)


def _dequantise_weight(patch: Patch, pack: _PackedWeight, use: Use, one: str) -> str:
    """Add the nodes that give the whole weight as floats, in the layout that this use reads."""
    rows = _dequantise_rows(patch, pack, pack.steps.name, pack.scales.name, one, 1)
    if len(dims := pack.weight.tensor.dims) > 2:
        return patch.add("Reshape", rows, patch.constant(dims))
    return patch.add("Transpose", rows) if pack.weight.is_by_column != use.is_transposed else rows


def _dequantise_rows(patch: Patch, pack: _PackedWeight, steps: str, scales: str, one: str, outer: int) -> str:
    """Add the nodes that turn rows into floats. They come after `outer` axes."""
    domain = "" if patch.site.graph.opset >= _FIRST_OPSET_WITH_DEQUANTIZE else "com.microsoft."
    middle = 2 ** (pack.bits - 1)
    zero = patch.constant(middle if pack.bits == 8 else 0, np.uint8)
    values = patch.add(f"{domain}DequantizeLinear", steps, one, zero)
    if pack.scales.data_type != TensorProto.FLOAT:
        values = patch.add("Cast", values, to_=pack.scales.data_type)
    if pack.bits == 4:  # a byte holds two, the first in its lower half
        high = patch.add("Floor", patch.add("Mul", values, pack.constant(patch, 1 / 16)))
        low = patch.add("Sub", values, patch.add("Mul", high, pack.constant(patch, 16)))
        halves = (add_with_axes(patch, "Unsqueeze", half, [outer + 2]) for half in (low, high))
        shape = [0] * (outer + 1) + [pack.weight.block(4)]
        pairs = patch.add("Reshape", patch.add("Concat", *halves, axis=outer + 2), patch.constant(shape))
        values = patch.add("Sub", pairs, pack.constant(patch, middle))
    values = patch.add("Mul", values, add_with_axes(patch, "Unsqueeze", scales, [outer + 1]))
    rows = patch.add("Reshape", values, patch.constant([0] * outer + [pack.padded_length]))
    is_padded = pack.padded_length > pack.weight.length
    return add_slice(patch, rows, [0], [pack.weight.length], [outer]) if is_padded else rows
