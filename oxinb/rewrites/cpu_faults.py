"""Nodes that the CPU gets wrong, and their rewrites. Keeping such a node on the CPU would be no cure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.graph.windows import pads_same, window_axes
from oxinb.rewrites import empty_sum, explicit_pads
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_size, add_slice


class CpuFault(NamedTuple):
    """A kind of node that the CPU gets wrong.

    `rule` matches and rewrites the nodes that may have the fault. `shows` says whether a node does have it, given the
    first input's sizes and the second input's values.
    """

    rule: Rule
    shows: Callable[[Site, Sequence[object], list[int]], bool]


def _transform_parts(patch: Patch) -> None:
    """Transform a signal's real and imaginary parts separately: the STFT of a + ib is A + iB.

    The padding keeps it right where a dynamic signal is fed as a real one.
    """
    site, node = patch.site, patch.site.node
    signal = patch.add("Pad", node.input[0], patch.constant([0, 0, 0, 0, 0, 1]))
    real, imaginary = (
        patch.add("STFT", add_slice(patch, signal, [at], [at + 1], [2]), *node.input[1:], **site.attributes)
        for at in (0, 1)
    )
    swapped = patch.add("Gather", imaginary, patch.constant([1, 0]), axis=3)
    times_i = patch.add("Mul", swapped, patch.constant([-1, 1], numpy_type(site.input(0).element)))
    patch.add("Add", real, times_i, to=node.output[0])


def _raise_zero_lengths(patch: Patch) -> None:
    (data, lengths), zero = patch.site.node.input, patch.constant(0)
    has_steps = patch.add("Greater", add_size(patch, data, patch.site.get("time_axis")), zero)
    is_raised = patch.add("And", patch.add("Equal", lengths, zero), has_steps)
    raised = patch.add("Add", lengths, patch.add("Cast", is_raised, to_=TensorProto.INT64))
    patch.keep().input[1] = raised


def _stated_axes(site: Site) -> list[int]:
    return [site.get("axis")] if site.key.startswith("Arg") else list(site.get("axes", ()))


def _make_axes_positive(patch: Patch) -> None:
    """Count the axes from the front. Those in an attribute are left alone unless the input's rank is declared."""
    site, data = patch.site, patch.site.node.input[0]
    rank, stored = len(site.type_of(data).dims or ()), site.constant(1)
    if site.has_input(1):
        if rank and stored:
            axes = patch.constant([axis % rank for axis in stored])
        else:
            axes = patch.add("Mod", site.node.input[1], patch.add("Size", patch.add("Shape", data)))
        patch.keep().input[1] = axes
    elif rank and site.key.startswith("Arg"):
        patch.keep(axis=site.get("axis") % rank)
    elif rank:
        patch.keep(axes=[axis % rank for axis in _stated_axes(site)])


def _may_reduce_an_empty_tensor(site: Site) -> bool:
    if not site.key.startswith(("Reduce", "Arg")) or site.input(0).elements:
        return False
    axes = (site.constant(1) or [-1]) if site.has_input(1) else _stated_axes(site)
    return any(axis < 0 for axis in axes)


def _pools_wrongly(site: Site, dims: Sequence[object]) -> bool:
    """Whether the CPU pools an input of these sizes wrongly.

    With auto_pad=SAME, it leaves the dilation out. From opset 19, its AveragePool counts the padding as if `pads` had
    each axis' start and end side by side.
    """
    axes, rank = list(window_axes(site, dims)), len(site.get("kernel_shape"))
    if pads_same(site) and any(axis.reach > axis.kernel for axis in axes):
        return True
    if site.opset < 19 or not site.get("count_include_pad") or len(axes) > rank:
        return False
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    if pads_same(site):
        totals = [max(axis.same_padding, 0) for axis in axes]
        starts = [(total + (site.get("auto_pad") == "SAME_LOWER")) // 2 for total in totals]
        pads = starts + [total - start for total, start in zip(totals, starts, strict=True)]
    for axis, before, after, read in zip(axes, pads, pads[rank:], pads[1::2], strict=False):
        last = before + axis.side + after - axis.reach
        last = min(last + axis.stride - 1, before + axis.side - 1) if site.get("ceil_mode") else last
        if min(after, read) < last - last % axis.stride + axis.reach - before - axis.side and after != read:
            return True
    return False


def _narrow_caches(patch: Patch) -> None:
    half = patch.site.get("rotary_embedding_dim") // 2
    caches = [add_slice(patch, cache, [0], [half], [1]) for cache in patch.site.node.input[2:]]
    patch.keep().input[2:] = caches


def _has_wide_cache(site: Site) -> bool:
    width = (site.input(2).dims or (None,))[-1]
    return isinstance(width, int) and 0 < site.get("rotary_embedding_dim") < 2 * width


def _add_presents(patch: Patch) -> None:
    outputs = patch.keep().output
    outputs[1:3] = [patch.fresh("present_key"), patch.fresh("present_value")]


_REAL_STFT = Rule(
    "real-stft",
    "STFT",
    _transform_parts,
    "Transform a complex signal as two real ones ({}): the CPU's STFT misreads it, and DirectML refuses it.",
    lambda site: (site.input(0).dims or ())[2:] != (1,),
)
_NO_ZERO_LENGTH = Rule(
    "no-zero-length",
    "ReverseSequence",
    _raise_zero_lengths,
    "Give ReverseSequence a length of 1 in place of 0, which means the same ({}): with 0, the CPU leaves the "
    "sequence unwritten.",
)
_POSITIVE_AXES = Rule(
    "positive-axes",
    "",
    _make_axes_positive,
    "Count a reduction's axes from the front ({}): the CPU ignores a negative axis of an empty tensor.",
    _may_reduce_an_empty_tensor,
)
_ROTARY_CACHE = Rule(
    "rotary-cache",
    "com.microsoft.RotaryEmbedding",
    _narrow_caches,
    "Cut RotaryEmbedding's cos and sin caches to the width that is rotated ({}): the CPU misreads wider ones.",
    _has_wide_cache,
)
_PRESENTS = Rule(
    "attention-presents",
    "com.microsoft.MultiHeadAttention",
    _add_presents,
    "Give MultiHeadAttention its present key and value ({}): without those outputs, the CPU ignores the past.",
    lambda site: site.has_input(6) and not (site.has_output(1) or site.has_output(2)),
)
CPU_FAULTS = (
    CpuFault(_PRESENTS, lambda *_: True),
    CpuFault(explicit_pads.RULE, lambda site, dims, _: 0 not in dims and _pools_wrongly(site, dims)),
    CpuFault(_ROTARY_CACHE, lambda *_: True),
    CpuFault(empty_sum.RULE, lambda site, dims, _: empty_sum.is_empty(site, dims)),
    CpuFault(_REAL_STFT, lambda _, dims, __: list(dims[2:]) == [2]),
    CpuFault(_NO_ZERO_LENGTH, lambda _, dims, lengths: 0 in lengths and 0 not in dims),
    CpuFault(_POSITIVE_AXES, lambda site, dims, axes: 0 in dims and min(axes + _stated_axes(site), default=0) < 0),
)
