"""Runs a model on the CPU in float32, to measure how each tensor would fare in float16."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto

from oxinb.advice.move import State
from oxinb.execution.exposing.float32 import has_float16
from oxinb.execution.exposing.pieces import Piece, Pieces, Values
from oxinb.execution.exposing.tracks import Track
from oxinb.execution.judging.difference import difference, magnitude
from oxinb.execution.other_inputs import changed_sizes
from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.placement.sizes import measured_sizes
from oxinb.rewrites.in_float32 import NORMS
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host

_PIECE_BYTES = 120e6
_SAMPLE = 2**15
_GROWS = 3  # times; the largest of more values is larger too, but not by this much
_SUMS = ("ReduceMean", "ReduceLogSum", "GlobalAveragePool")
_SUMS_OF_SQUARES = ("ReduceL2", "GlobalLpPool")
# The first of the axes that they sum squares over, unless an attribute names it.
_NORMS = {
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization", "LpNormalization"), -1),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization"), 2),
}


@dataclass
class TensorRanges:
    """What was measured of a model's values.

    magnitudes: by tensor, its largest value.
    sums, variances, errors: by node id, the sum that it forms inside; a normalisation's largest variance; and the error
        of its outputs when its inputs are rounded to float16.
    """

    magnitudes: dict[str, float] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    variances: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    growing: set[str] = field(default_factory=set)  # tensors whose values grow with the input's length
    where: str = ""  # the longer inputs, as the end of a sentence


def measure_tensors(state: State, *, errors: bool) -> TensorRanges:
    """Measure the main graph's tensors, and the rounding `errors` if asked. A subgraph's cannot be exposed."""
    pieces = Pieces(state.graph, state.fed.shapes)
    # Where inference loses the sizes, each node would be a piece of its own.
    pieces.graph = pieces.graph.with_sizes(measured_sizes(pieces.graph, pieces.graph, state.fed.feeds))
    engine = Engine.cpu(local_host(), "none")
    track = Track(engine, pieces, state.fed.feeds, in_float32=has_float16(pieces.graph.proto))
    ranges = TensorRanges({name: magnitude(value) for name, value in track.values.items()})
    try:
        for piece in track.walk(_PIECE_BYTES):
            ranges.magnitudes |= {name: magnitude(track.values[name]) for name in piece.tensors}
            ranges.sums |= {node.name: _inner_sum(node, track.values) for node in piece.nodes}
            norms = (site for site in map(pieces.graph.site, piece.nodes) if _is_norm(site))
            ranges.variances |= {site.node.name: _largest_variance(site, track.values) for site in norms}
            if errors and not piece.random:
                ranges.errors |= _rounding_errors(track, piece)
    except RuntimeFailure as failure:
        raise CannotFix(f"Its tensors could not be measured. {failure}") from failure
    return ranges


def measure_with_growth(state: State) -> TensorRanges:
    """Measure with rounding errors, and for a dynamic model once more on longer inputs. Keeps the larger values."""
    ranges = measure_tensors(state, errors=True)
    if not (feeds := state.lab.longer_inputs()):
        return ranges
    longer = measure_tensors(replace(state, fed=replace(state.fed, feeds=feeds)), errors=False)
    grown = (name for name, most in longer.magnitudes.items() if most > _GROWS * ranges.magnitudes.get(name, 0) > 0)
    ranges.growing, ranges.where = set(grown), changed_sizes(state.fed.feeds, feeds)
    for own, other in (
        (ranges.magnitudes, longer.magnitudes),
        (ranges.sums, longer.sums),
        (ranges.variances, longer.variances),
    ):
        own.update({name: max(most, own.get(name, 0)) for name, most in other.items()})
    return ranges


def _is_norm(site: Site) -> bool:
    """True for a normalisation of any type. A Div counts only where the runtime fuses it into one."""
    return NORMS.matches(site) if site.key == "Div" else site.key in NORMS.operators.split()


def _is_float32(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size > 0


@np.errstate(all="ignore")
def _inner_sum(node: NodeProto, values: Values) -> float:
    """Estimate the sum that a node forms inside, for a typical row. The caller's headroom covers other rows."""
    op = node.op_type
    if op not in (*_SUMS, *_SUMS_OF_SQUARES, *_NORMS) or not _is_float32(value := values.get(node.input[0])):
        return 0
    assert value is not None
    if op in _NORMS:
        terms = math.prod(value.shape[walk.attributes(node).get("axis", _NORMS[op]) :])
    else:
        terms = value.size // max(values[node.output[0]].size, 1)
    return float(np.mean(np.abs(value) if op in _SUMS else np.square(value))) * terms


@np.errstate(all="ignore")
def _largest_variance(site: Site, values: Values) -> float:
    """Return a normalisation's largest variance over its rows.

    For a simplified one that is the mean square, and for LpNormalization the squared norm.
    """
    op, value = site.node.op_type, values.get(site.node.input[0])
    if op == "EmbedLayerNormalization" or not _is_float32(value):
        return 0
    assert value is not None
    if op == "Div":
        return magnitude(values[site.node.input[1]]) ** 2
    if op == "LpNormalization":
        return float(np.linalg.norm(value, site.get("p", 2), site.get("axis", -1)).max()) ** 2
    if op.startswith("Skip"):
        value = value + values.get(site.node.input[1], 0)
    elif op == "GroupNorm":
        value = np.moveaxis(value, -1, 1) if site.get("channels_last", 1) else value
        value = value.reshape(len(value), site.get("groups"), -1)
    first = site.get("axis", _NORMS.get(op, -1)) % value.ndim
    axes = site.get("axes", (0, 2, 3)) if op == "MeanVarianceNormalization" else range(first, value.ndim)
    return float((np.square(value).mean(tuple(axes)) if "Simplified" in op else value.var(tuple(axes))).max())


def _rounded(value: Any) -> Any:
    """Round to float16's 11 bits but not to its range, which is judged apart. That is far quicker than a cast."""
    if not _is_float32(value):
        return value
    bits = value.reshape(-1).view(np.uint32) + np.uint32(0x1000)
    bits &= np.uint32(0xFFFFE000)
    return bits.view(np.float32).reshape(value.shape)


def _sampled(value: Any) -> Any:
    """Take evenly spaced elements of a float32 array."""
    return value.reshape(-1)[:: value.size // _SAMPLE | 1] if _is_float32(value) else value


def _rounding_errors(track: Track, piece: Piece) -> dict[str, float]:
    """Run each node alone on rounded inputs, and return the error of its outputs by its id."""
    names = {name for node in piece.nodes for name in walk.reads(node)} & track.values.keys()
    alone = track.run_isolated(piece, {name: _rounded(track.values[name]) for name in names})
    if piece.tensors and not alone:  # a rounded size or index can stop a node: find which
        if len(piece.nodes) == 1:
            return {piece.nodes[0].name: math.inf}
        middle = len(piece.nodes) // 2
        first, second = (Piece(nodes, [], random=False) for nodes in (piece.nodes[:middle], piece.nodes[middle:]))
        return _rounding_errors(track, first) | _rounding_errors(track, second)
    errors = {name: difference(_sampled(track.values[name]), _sampled(value)).error for name, value in alone.items()}
    return {node.name: max((errors[name] for name in node.output if name), default=0) for node in piece.nodes}
