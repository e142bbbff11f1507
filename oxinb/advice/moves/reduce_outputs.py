"""Makes an output smaller to copy from the GPU: its best class, or an 8-bit picture."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from onnx import NodeProto

from oxinb.advice.move import OUTPUTS, SPLIT, Move, Role, State
from oxinb.advice.moves.outputs import COSTLY_BYTES, gain_from_copying_less
from oxinb.analyses.compare.pictures import as_picture
from oxinb.errors import OxinbError
from oxinb.execution.judging.scores import may_be_scores
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.values import Array, is_float
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.reductions import Classes, Picture, Reduction, reduced
from oxinb.rewrites.rule import Change
from oxinb.runtime.session import Outputs

CLASSES, PICTURE = Classes.word, Picture.word
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_REQUEST = re.compile(rf"{CLASSES}(?::\s*(-?\d+))?|{PICTURE}(?::{_NUMBER},{_NUMBER})?")
_MIXING = {"Conv": 1, "ConvTranspose": 1, "MatMul": -1, "Gemm": -1}  # and the axis of their channels
_SOFTMAXES, _FIRST_OPSET_WITH_LAST_AXIS = ("Softmax", "LogSoftmax"), 13
_RESHAPING = ("Reshape", "Einsum", "DepthToSpace", "Gather", "GatherND", "If", "Loop", "Scan")
_KEEPING_RANGE = ("Identity", "Transpose", "Reshape", "Resize", "Cast")
_BOUNDED = {"Tanh": Picture(-1, 1), "Sigmoid": Picture(0, 1)}
_SAMPLE, _MUCH_CLIPPED = 2**16, 0.05
_BRIGHT, _DARK, _SIGNED_REACH = 16, -0.25, 1.5


def check_request(name: str, request: object) -> None:
    """Raise unless this value of `outputs=` names a reduction."""
    if not (isinstance(request, str) and _REQUEST.fullmatch(request)):
        raise OxinbError(
            f"outputs has {request!r} for '{name}'. It can be None, '{CLASSES}' or '{PICTURE}', or those with the axis "
            f"or the range: '{CLASSES}:1', '{PICTURE}:-1,1'."
        )


def apply_reductions(
    graph: ModelGraph, requests: Mapping[str, str], examples: Callable[[], Iterable[Outputs]]
) -> Change:
    """Reduce the outputs as requested. `examples` gives the original's outputs, which show a picture's range."""
    chosen, sentences = dict[str, Reduction](), list[str]()
    for name, request in requests.items():
        value, match = next(iter(examples()))[name], _REQUEST.fullmatch(request)
        if not (isinstance(value, np.ndarray) and is_float(value.dtype) and value.ndim and name in graph.producers):
            raise OxinbError(
                f"'{name}' cannot become {request!r}: it is not a tensor of floats that the model computes."
            )
        axis, low, high = match.groups() if match else (None, None, None)
        if request.startswith(CLASSES):
            chosen[name], doubt = _class_reduction(graph, name, value, None if axis is None else int(axis)), ""
        else:
            given = None if low is None or high is None else Picture(float(low), float(high))
            chosen[name], doubt = _picture_reduction(
                graph, name, [_sample(outputs[name]) for outputs in examples()], given
            )
        sentences.append(f"Make '{name}' {chosen[name].description}.{doubt}")
    return Change(" ".join(sentences), reduced(graph, chosen), reduced=chosen)


def _sample(value: Array) -> Array:
    """Take evenly spaced finite values from an array."""
    some = value.ravel()[:: value.size // _SAMPLE | 1]
    return np.asarray(some[np.isfinite(some)], np.float64) if np.isfinite(some).any() else np.zeros(1)


def _picture_reduction(
    graph: ModelGraph, name: str, samples: list[Array], given: Picture | None
) -> tuple[Picture, str]:
    """Choose a picture's range. Also returns a caveat, if that is a guess or clips much."""
    if given and given.low >= given.high:
        raise OxinbError(f"For '{name}', give the value of black first, and then the larger one of white.")
    known = given or _BOUNDED.get(_last_operator(graph, name))
    picture = known or _guess_range(samples)
    step = (picture.high - picture.low) / 255
    clipped = max(np.mean((values < picture.low - step) | (values > picture.high + step)) for values in samples)
    doubt = f" That clips up to {clipped:.0%} of its values on these inputs." if clipped >= _MUCH_CLIPPED else ""
    if not known:
        doubt += f" The range is a guess from these inputs; if it is wrong, give it, as in '{PICTURE}:0,255'."
    return picture, doubt


def _guess_range(samples: list[Array]) -> Picture:
    """Guess whether a picture runs from 0 to 1, -1 to 1 or 0 to 255. Models overshoot, so extremes do not count."""
    dark, bright = (
        min(np.quantile(values, 0.05) for values in samples),
        max(np.quantile(values, 0.95) for values in samples),
    )
    if bright > _BRIGHT:
        return Picture(0, 255)
    return Picture(-1, 1) if dark < _DARK and max(-dark, bright) < _SIGNED_REACH else Picture(0, 1)


def _last_operator(graph: ModelGraph, name: str) -> str:
    """Name the last operator before a value that does more than move values about."""
    while (node := graph.producers.get(name)) and node.op_type in _KEEPING_RANGE:
        name = node.input[0]
    return graph.site(node).key if node else ""


def _class_reduction(graph: ModelGraph, name: str, value: Array, given: int | None) -> Classes:
    """Choose the axis of the classes: the `given` one, or that which the graph shows. Raises if neither fits."""
    shape = f"'{name}' has shape {list(value.shape)}"
    axis, count = _channel_axis(graph, name, value.ndim)
    if given is not None and not -value.ndim <= given < value.ndim:
        raise OxinbError(f"{shape}, so it has no axis {given}.")
    if given is not None and given % value.ndim != axis:
        axis, count = given % value.ndim, None
    if axis is None and (value.ndim > 2 or _last_operator(graph, name) in _MIXING):
        raise OxinbError(f"{shape}, and the model does not show which axis has the classes. Say so: '{CLASSES}:1'.")
    axis = value.ndim - 1 if axis is None else axis
    if value.shape[axis] < 2:
        raise OxinbError(f"{shape}, with fewer than two classes along axis {axis}, so there is no best one.")
    return Classes(axis, count if count == value.shape[axis] else None)


def _channel_axis(graph: ModelGraph, name: str, rank: int) -> tuple[int | None, int | None]:
    """Follow a value back to the layer that makes its channels. Returns their axis, and their number if it is fixed."""
    graph, axes = inlined(graph), list(range(rank))  # for each axis of the value `name`, that axis in the output
    while (node := graph.producers.get(name)) and node.op_type not in _RESHAPING and not node.domain:
        site = graph.site(node)
        if _MIXING.get(node.op_type) == -1 and _may_mix_positions(graph, node):
            break
        if node.op_type in (*_MIXING, *_SOFTMAXES):
            axis = _MIXING.get(node.op_type) or site.get("axis", -1 if site.opset >= _FIRST_OPSET_WITH_LAST_AXIS else 1)
            size = (site.type_of(name).dims or (None,) * rank)[axis]
            return axes[axis], size if isinstance(size, int) else None
        if node.op_type == "Transpose":
            order = list(site.get("perm", range(rank)[::-1]))
            axes = [axes[order.index(at)] for at in range(rank)]
        alike = [
            source for at, source in enumerate(node.input) if site.rank(at) == rank and source not in graph.constants
        ]
        if node.op_type == "Mul" and any(_last_operator(graph, source) in _SOFTMAXES for source in alike):
            name = _weighed_factor(graph, site, alike, rank)
        else:
            name = next(iter(alike), "")
    return None, None


def _weighed_factor(graph: ModelGraph, product: Site, factors: list[str], rank: int) -> str:
    """Choose the factor that holds the scores, where a Softmax may be those or a gate. Empty if that is ambiguous.

    A factor that is broadcast is a mask or a gate.
    """
    ones = {factor: (product.type_of(factor).dims or ()).count(1) for factor in factors}
    whole = (factor for factor in factors if ones[factor] == min(ones.values()))
    by_axis = {axis: factor for factor in whole if (axis := _channel_axis(graph, factor, rank)[0]) is not None}
    return by_axis.popitem()[1] if len(by_axis) == 1 else ""


def _may_mix_positions(graph: ModelGraph, product: NodeProto) -> bool:
    """True if a product may mix positions and not channels, as in upsampling.

    That is so if it has its weights first, or follows such a product or a convolution.
    """
    before = graph.producers.get(product.input[0])
    if before and before.op_type in _MIXING:
        return _MIXING[before.op_type] == 1 or before.input[0] in graph.constants
    return product.input[0] in graph.constants


def _suitable_requests(state: State) -> dict[str, str]:
    """Choose for each large output the reduction that clearly suits it, if any does."""
    requests, graph = {}, state.graph
    for name, value in state.lab.outputs.items():
        is_large = isinstance(value, np.ndarray) and value.nbytes >= COSTLY_BYTES and value.ndim >= 3
        if not (is_large and is_float(value.dtype) and name in graph.outputs) or name in state.lab.carried_outputs:
            continue
        axis, picture = _channel_axis(graph, name, value.ndim)[0], as_picture(name, value)
        if _last_operator(graph, name) in _SOFTMAXES or (picture is None and may_be_scores(name)):
            if axis is not None and value.shape[axis] > 2:
                requests[name] = CLASSES
        elif picture is not None and picture.shape[-1] > 1:
            requests[name] = PICTURE
    return requests


def _propose(state: State) -> Change | None:
    return (
        apply_reductions(state.graph, requests, lambda: [state.lab.outputs])
        if (requests := _suitable_requests(state))
        else None
    )


def _gain(state: State) -> float:
    if REQUESTED.name in state.fixes or SPLIT in state.permissions or not state.lab.ms > 0:
        return 0
    return gain_from_copying_less(state, sum(state.lab.outputs[name].nbytes for name in _suitable_requests(state)))


REQUESTED = Move("reduce-outputs", lambda _: None)  # only names the change that `outputs=` asks for
SUGGESTED = Move(REQUESTED.name, _propose, Role.SPEED, OUTPUTS, gain=_gain)
