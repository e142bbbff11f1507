"""Keeps a node on the CPU: within one file, or else by a split.

ONNX Runtime has no setting for the first. But it leaves shape arithmetic on the CPU, and takes a node for that if all
its inputs come from CPU nodes that depend on a shape or a length. So each input goes through an operator that DirectML
lacks, along an axis that is such a length: 0. An Expand by a computed shape, which DirectML must read on the CPU, ends
the chain.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, node_label
from oxinb.rewrites.rule import Change, Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_EXPAND, add_with_axes
from oxinb.wording import listing

_OPSET_WITH_SEQUENCES, _OPSET_WITH_CLIP_INPUTS, _SMALL_WEIGHT = 11, 11, 100


def _is_float16(site: Site, name: str) -> bool:
    """True for a value that must be cast first: the runtime never takes float16 for shape arithmetic.

    That changes no result, since the CPU would compute in float32 anyway.
    """
    return site.type_of(name).element == TensorProto.FLOAT16


def _add_zero(patch: Patch, inputs: list[str]) -> str:
    """Add a zero that the runtime cannot fold, and takes for a length.

    A skipped input must come from the CPU too, and counts as such after a skipped output there.
    """
    graph = patch.site.graph
    if graph.opset >= _OPSET_WITH_SEQUENCES:
        zero = patch.add("SequenceLength", patch.add("SequenceEmpty"))
        return patch.add("Unique", zero, to=[patch.fresh("Unique"), ""]) if "" in inputs else zero
    size = patch.add("Size", next(name for name in patch.site.node.input if name and name not in graph.stored))
    zero = patch.add("Sub", size, size)
    if "" in inputs:  # the one operator with an optional output that every opset has
        cell, state = patch.constant([[[0]]], np.float32), patch.fresh("RNN")
        fed = patch.add("Add", patch.add("Cast", zero, to_=TensorProto.FLOAT), cell)
        patch.add("RNN", fed, cell, cell, to=["", state], hidden_size=1)
        zero = add_with_axes(patch, "Squeeze", state, [0, 1, 2])
    return zero


def _add_default(patch: Patch, at: int) -> str:
    """Add the default of a skipped input that DirectML would read on the CPU. Returns "" for any other.

    A node with such an input skipped is never taken for shape arithmetic.
    """
    site = patch.site
    if site.key == "Resize" and at in (1, 2):
        return patch.constant([], np.float32)
    if (site.key, at) not in (("Pad", 2), ("Clip", 1), ("Clip", 2)):
        return ""
    dtype = numpy_type(site.input(0).element)
    constant_type = np.float32 if _is_float16(site, site.node.input[0]) else dtype
    if site.key == "Pad":
        return patch.constant(0, constant_type)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    return patch.constant(limits.min if at == 1 else limits.max, constant_type)


def _replacement(patch: Patch, *, with_shapes: bool = True) -> None:
    """Put helper nodes around the node that make it look like shape arithmetic.

    with_shapes: declare its outputs' inferred shapes again afterwards, so that DirectML can fuse what follows.
    """
    site, node = patch.site, patch.site.node
    # Clip's bounds default to its type's, which changes here for float16.
    given = (
        [*node.input, "", ""][:3] if site.key == "Clip" and site.graph.opset >= _OPSET_WITH_CLIP_INPUTS else node.input
    )
    inputs = [name or _add_default(patch, at) for at, name in enumerate(given)]
    while not inputs[-1]:
        inputs.pop()
    zero = patch.add("Cast", _add_zero(patch, inputs), to_=TensorProto.INT32)
    for at, name in enumerate(node.input):
        is_small = name in site.graph.stored and (site.type_of(name).elements or 0) <= _SMALL_WEIGHT
        if _is_float16(site, name):
            inputs[at] = patch.add("Cast", name, to_=TensorProto.FLOAT)
        if name and not is_small and at not in host_inputs(site):
            inputs[at] = add_with_axes(patch, "Squeeze", patch.add("com.microsoft.ExpandDims", inputs[at], zero), [0])
    kept = patch.keep()
    kept.input[:], kept.output[:] = inputs, [name and patch.fresh("cpu") for name in node.output]
    # The runtime's optimiser breaks on a second Reshape after one by a computed shape.
    ending, with_shapes = ("Expand", with_shapes) if site.graph.opset >= FIRST_OPSET_WITH_EXPAND else ("Reshape", False)
    for result, name in ((result, name) for result, name in zip(kept.output, node.output, strict=True) if name):
        is_read, shape = bool(site.graph.consumers(name)), site.type_of(name).shape
        value = patch.add(ending, result, patch.add("Shape", result)) if is_read else patch.add("Identity", result)
        if _is_float16(site, name):
            value = patch.add("Cast", value, to_=TensorProto.FLOAT16)
        if with_shapes and is_read and shape and 0 not in shape:  # or DirectML would fuse nothing after it
            patch.add("Reshape", value, patch.constant(shape))
        patch.nodes[-1].output[0] = name


RULE = Rule(
    "keep-on-cpu",
    "",
    _replacement,
    "Keep the faulty operator on the CPU ({}), with helper nodes that make ONNX Runtime place it there.",
)
# For a fault in an output's size, where ONNX's shape inference may make DirectML's mistake too.
WITHOUT_SHAPES = replace(RULE, replacement=partial(_replacement, with_shapes=False))


def split_off(graph: ModelGraph, ids: Collection[str]) -> Change:
    """Move these nodes to stages of their own on the CPU. One in a subgraph takes its If or Loop along."""
    holders = [
        node
        for node in graph.main_nodes
        if node.name in ids or any(inner.name in ids for _, body in walk.bodies(node) for _, inner in walk.nodes(body))
    ]
    names = listing((node_label(graph.site(node)) for node in holders), most=3)
    values = frozenset(next(filter(None, node.output)) for node in holders)
    return Change(f"Split the model, to keep {names} on the CPU.", on_cpu=values)
