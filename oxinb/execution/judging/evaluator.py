"""What one node should give, worked out without ONNX Runtime."""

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
from oxinb.execution.judging.standard import version_of
from oxinb.graph import walk
from oxinb.graph.operators import quantises
from oxinb.graph.site import Site
from oxinb.graph.values import Array, declaration, is_float
from oxinb.rewrites.patch import Patch

_MOST_ELEMENTS = 2**22  # some of the evaluator's operators loop in Python
_ONNX_TWINS = ("QuantizeLinear", "DequantizeLinear", "Trilu", "GridSample")  # the same under com.microsoft
_BY_TYPE = ("BitCast", "CastLike")  # an input's type is part of their meaning
_FIRST_OPSET_WITH_COORDINATES, _FIRST_OPSET_WITH_ALIGNED_ROIS = 11, 16
_TIE = 1e-4
_ALWAYS = "oxinb::always"


def evaluate(site: Site, values: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs by name, in float64 where the node allows it. Empty where there is no independent answer."""
    node, graph = site.node, site.graph
    if sum(np.size(as_tensor(values.get(name))[0]) for name in node.output) > _MOST_ELEMENTS:
        return {}
    if rule := next((each for each in RULES if node.domain and not _plain(site) and each.matches(site)), None):
        rule.replacement(patch := Patch(site, set(graph.declared)))
        found = {name: values[name] for name in node.input if name in values}
        for each in patch.nodes:
            found |= evaluate(graph.site(each), found)
        return {name: found[name] for name in node.output if name in found}
    try:
        given = {
            name: graph.read(graph.weights[name]) if name in graph.weights else values[name]
            for name in walk.reads(node)
        }
        is_typed = node.op_type in _BY_TYPE or quantises(node) or any(walk.bodies(node))
        if _plain(site) or not is_typed:
            given = {name: _widened(value) for name, value in given.items()}
        elif node.op_type == "QuantizeLinear":  # a quotient that overflows float16 would not saturate
            given = {name: each.astype("f4") if each.dtype == np.float16 else each for name, each in given.items()}
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = [] if _is_misread(site, given) or dispute(site, given) else _results(site, given)
    except Exception:  # it is plain numpy, and raises whatever that does
        return {}
    return {name: value for name, value in zip(node.output, results, strict=False) if name and value is not None}


def _is_misread(site: Site, given: Mapping[str, Any]) -> bool:
    """Whether it is a form that the evaluator gets wrong in silence, and that has no numpy version."""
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
    return bool(own) or any(each != x.shape[site.get("layout")] for each in lengths)


def _results(site: Site, given: dict[str, Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    node = walk.copy_of(site.node)
    if plain := _plain(site):
        inputs = list(itertools.dropwhile(lambda name: not name, reversed(node.input)))[::-1]
        results = plain(*map(given.get, inputs), **site.attributes)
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


def _plain(site: Site) -> Callable[..., Any] | None:
    """The numpy version that stands in for ONNX's evaluator. It takes the node's inputs, then its attributes."""
    return version_of(site) or OPERATORS.get(site.key)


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
            near = np.abs((positions - boundary + 0.5) % 1 - 0.5) < _TIE
            explained |= near.reshape([-1 if each == axis else 1 for each in range(first.ndim)])
    return bool(explained[first != second].all())
