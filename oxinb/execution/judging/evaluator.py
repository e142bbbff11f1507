"""Calculates what one node should give, without ONNX Runtime."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import helper

from oxinb.backends.cpu.plain_form import RULES
from oxinb.execution.judging.contrib import OPERATORS
from oxinb.execution.judging.difference import as_tensor
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.standard import numpy_version_of
from oxinb.graph import walk
from oxinb.graph.operators import quantises
from oxinb.graph.site import Site
from oxinb.graph.values import Array, declaration, is_float
from oxinb.rewrites.patch import Patch

_MOST_ELEMENTS = 2**22  # some of the evaluator's operators loop in Python
_ONNX_TWINS = ("QuantizeLinear", "DequantizeLinear", "Trilu", "GridSample")  # the same under com.microsoft
_TYPED_OPERATORS = ("BitCast", "CastLike")  # an input's type is part of their meaning
_FIRST_OPSET_WITH_COORDINATES, _FIRST_OPSET_WITH_ALIGNED_ROIS = 11, 16
_TIE_DISTANCE = 1e-4
_ALWAYS = "oxinb::always"  # the name of a loop's condition that is always true


def evaluate(site: Site, values: Mapping[str, Any]) -> dict[str, Any]:
    """Calculate a node's outputs by name, in float64 where it allows. Empty if there is no independent answer."""
    node, graph = site.node, site.graph
    if sum(np.size(as_tensor(values.get(name))[0]) for name in node.output) > _MOST_ELEMENTS:
        return {}
    if (
        node.domain
        and not _numpy_version(site)
        and (rule := next((rule for rule in RULES if rule.matches(site)), None))
    ):
        rule.replacement(patch := Patch(site, set(graph.declared)))
        found = {name: values[name] for name in node.input if name in values}
        for replacement in patch.nodes:
            found |= evaluate(graph.site(replacement), found)
        return {name: found[name] for name in node.output if name in found}
    try:
        given = {
            name: graph.read(graph.weights[name]) if name in graph.weights else values[name]
            for name in walk.reads(node)
        }
        is_typed = node.op_type in _TYPED_OPERATORS or quantises(node) or any(walk.bodies(node))
        if _numpy_version(site) or not is_typed:
            given = {name: _widened(value) for name, value in given.items()}
        elif node.op_type == "QuantizeLinear":  # a quotient that overflows float16 would not saturate
            given = {name: value.astype("f4") if value.dtype == np.float16 else value for name, value in given.items()}
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = [] if _evaluator_gets_wrong(site, given) or dispute(site, given) else _results(site, given)
    except Exception:  # it is plain numpy, and raises whatever that does
        return {}
    return {name: value for name, value in zip(node.output, results, strict=False) if name and value is not None}


def _evaluator_gets_wrong(site: Site, given: Mapping[str, Any]) -> bool:
    """Whether the node has a form that ONNX's evaluator silently gets wrong, and that has no numpy version."""
    if site.key == "ConvTranspose":  # it gives every group the first one's bias
        return bool(site.get("group") > 1 and site.has_input(2))
    if site.key == "QLinearConv":  # it lays a scale for each channel along the wrong axis, unless there are two sides
        return bool(given[site.node.input[0]].ndim != 4 and given[site.node.input[4]].size > 1)
    if site.key in ("Resize", "Upsample") and site.opset < _FIRST_OPSET_WITH_COORDINATES:  # it has only the newer ones
        return site.key == "Resize" or site.get("mode", "nearest") != "nearest"
    if site.key not in ("RNN", "GRU", "LSTM"):
        return False
    x, lengths = given[site.node.input[0]], given[site.node.input[4]] if site.has_input(4) else []
    own = site.get("clip") or site.get("input_forget") or (site.key != "RNN" and site.get("activations"))
    return bool(own) or any(length != x.shape[site.get("layout")] for length in lengths)


def _results(site: Site, given: dict[str, Any]) -> list[Any]:
    """Run the node's numpy version, or else ONNX's reference evaluator. Returns its outputs in order."""
    from onnx.reference import ReferenceEvaluator

    node = walk.copy_of(site.node)
    if numpy_version := _numpy_version(site):
        inputs = list(itertools.dropwhile(lambda name: not name, reversed(node.input)))[::-1]
        results = numpy_version(*map(given.get, inputs), **site.attributes)
        return results if isinstance(results, list) else [results]
    if node.op_type in _ONNX_TWINS:
        node.domain = ""
    if node.op_type == "Loop" and not site.has_input(1):  # the evaluator takes a missing condition as false
        node.input[:2], given = [node.input[0], _ALWAYS], {**given, _ALWAYS: np.array(True)}
    if node.op_type == "RoiAlign" and site.opset < _FIRST_OPSET_WITH_ALIGNED_ROIS:  # it takes the newer default
        node.attribute.append(helper.make_attribute("coordinate_transformation_mode", "output_half_pixel"))
    fed, made = [[declaration(name, None) for name in names if name] for names in (given, node.output)]
    # The evaluator has only the newest forms of these, which mean the same.
    opset = max(site.graph.opset, 19) if "uantizeLinear" in node.op_type else site.graph.opset
    evaluator = ReferenceEvaluator(
        helper.make_graph([node], "node", fed, made), opsets={**site.graph.opsets, "": opset}
    )
    by_name = dict(zip(filter(None, node.output), evaluator.run(None, given), strict=True))
    return list(map(by_name.get, node.output))


def _numpy_version(site: Site) -> Callable[..., Any] | None:
    """Return the numpy function that stands in for ONNX's evaluator, if any. It takes inputs, then attributes."""
    return numpy_version_of(site) or OPERATORS.get(site.key)


def _widened(value: Any) -> Any:
    return value.astype(np.float64) if isinstance(value, np.ndarray) and is_float(value.dtype) else value


def is_resize_tie(site: Site, values: Mapping[str, Any], first: Array, second: Array) -> bool:
    """Whether two results of a nearest Resize differ only at positions that fall inexactly on a boundary."""
    if site.key != "Resize" or site.get("mode", "nearest") != "nearest" or first.shape != second.shape:
        return False
    source = values.get(name := site.node.input[0])
    shape = source.shape if isinstance(source, np.ndarray) else site.graph.weights[name].dims
    scales = site.constant(2) or np.ravel(values.get(site.node.input[2] if site.has_input(2) else "", [])).tolist()
    scales = dict(zip((axis % len(shape) for axis in site.get("axes", range(len(shape)))), scales, strict=False))
    explained = np.zeros(first.shape, bool)
    for axis, (before, after) in enumerate(zip(shape, first.shape, strict=True)):
        at, mode = np.arange(after), site.get("coordinate_transformation_mode", "half_pixel")
        step = (before - 1) / max(after - 1, 1) if mode == "align_corners" else 1 / scales.get(axis, after / before)
        positions = (at + 0.5) * step - 0.5 if "half_pixel" in mode else at * step
        boundary = 0.5 if "round" in site.get("nearest_mode", "round") else 0.0
        if step and not math.log2(step).is_integer():
            near = np.abs((positions - boundary + 0.5) % 1 - 0.5) < _TIE_DISTANCE
            explained |= near.reshape([-1 if other_axis == axis else 1 for other_axis in range(first.ndim)])
    return bool(explained[first != second].all())
