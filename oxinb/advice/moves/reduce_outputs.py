"""Leaves less to copy from the GPU: an output becomes its best class, or an 8-bit picture."""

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
from oxinb.graph.values import Array, is_float
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.reductions import Classes, Picture, Reduction, reduced
from oxinb.rewrites.rule import Change
from oxinb.runtime.session import Outputs

CLASSES, PICTURE = Classes.word, Picture.word
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_WISH = re.compile(rf"{CLASSES}(?::\s*(-?\d+))?|{PICTURE}(?::{_NUMBER},{_NUMBER})?")
_MIXING = {"Conv": 1, "ConvTranspose": 1, "MatMul": -1, "Gemm": -1}  # and the axis of their channels
_SOFTMAXES, _FIRST_OPSET_WITH_LAST_AXIS = ("Softmax", "LogSoftmax"), 13
_RESHAPING = ("Reshape", "Einsum", "DepthToSpace", "Gather", "GatherND", "If", "Loop", "Scan")
_KEEPING_RANGE = ("Identity", "Transpose", "Reshape", "Resize", "Cast")
_BOUNDED = {"Tanh": Picture(-1, 1), "Sigmoid": Picture(0, 1)}
_SAMPLE, _MUCH_CLIPPED = 2**16, 0.05
_BRIGHT, _DARK, _SIGNED_REACH = 16, -0.25, 1.5


def check_wish(name: str, wish: object) -> None:
    """Refuse what is no reduction, before anything is run."""
    if not (isinstance(wish, str) and _WISH.fullmatch(wish)):
        raise OxinbError(
            f"outputs has {wish!r} for '{name}'. It can be None, '{CLASSES}' or '{PICTURE}', or those with the axis "
            f"or the range: '{CLASSES}:1', '{PICTURE}:-1,1'."
        )


def reducing(graph: ModelGraph, wishes: Mapping[str, str], examples: Callable[[], Iterable[Outputs]]) -> Change:
    """`examples` gives the original's outputs on each input, which show a picture's range."""
    chosen, said = dict[str, Reduction](), list[str]()
    for name, wish in wishes.items():
        value, found = next(iter(examples()))[name], _WISH.fullmatch(wish)
        if not (isinstance(value, np.ndarray) and is_float(value.dtype) and value.ndim and name in graph.producers):
            raise OxinbError(f"'{name}' cannot become {wish!r}: it is not a tensor of floats that the model computes.")
        axis, low, high = found.groups() if found else (None, None, None)
        if wish.startswith(CLASSES):
            chosen[name], doubt = _classes(graph, name, value, None if axis is None else int(axis)), ""
        else:
            given = None if low is None or high is None else Picture(float(low), float(high))
            chosen[name], doubt = _picture(graph, name, [_sample(each[name]) for each in examples()], given)
        said.append(f"Make '{name}' {chosen[name].description}.{doubt}")
    return Change(" ".join(said), reduced(graph, chosen), reduced=chosen)


def _sample(value: Array) -> Array:
    some = value.ravel()[:: value.size // _SAMPLE | 1]
    return np.asarray(some[np.isfinite(some)], np.float64) if np.isfinite(some).any() else np.zeros(1)


def _picture(graph: ModelGraph, name: str, samples: list[Array], given: Picture | None) -> tuple[Picture, str]:
    """Choose the range, and say what is doubtful about it."""
    if given and given.low >= given.high:
        raise OxinbError(f"For '{name}', give the value of black first, and then the larger one of white.")
    known = given or _BOUNDED.get(_last_operator(graph, name))
    picture = known or _guessed(samples)
    step = (picture.high - picture.low) / 255
    clipped = max(np.mean((each < picture.low - step) | (each > picture.high + step)) for each in samples)
    doubt = f" That clips up to {clipped:.0%} of its values on these inputs." if clipped >= _MUCH_CLIPPED else ""
    if not known:
        doubt += f" The range is a guess from these inputs; if it is wrong, give it, as in '{PICTURE}:0,255'."
    return picture, doubt


def _guessed(samples: list[Array]) -> Picture:
    """Tell 0 to 1 from -1 to 1 and from 0 to 255. Models overshoot a little, so the extremes do not count."""
    dark, bright = min(np.quantile(e, 0.05) for e in samples), max(np.quantile(e, 0.95) for e in samples)
    if bright > _BRIGHT:
        return Picture(0, 255)
    return Picture(-1, 1) if dark < _DARK and max(-dark, bright) < _SIGNED_REACH else Picture(0, 1)


def _last_operator(graph: ModelGraph, name: str) -> str:
    """The last that does more than move the values."""
    while (node := graph.producers.get(name)) and node.op_type in _KEEPING_RANGE:
        name = node.input[0]
    return graph.site(node).key if node else ""


def _classes(graph: ModelGraph, name: str, value: Array, given: int | None) -> Classes:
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
    graph, axes = inlined(graph), list(range(rank))  # for each of this value's, the output's
    while (node := graph.producers.get(name)) and node.op_type not in _RESHAPING and not node.domain:
        site = graph.site(node)
        if _MIXING.get(node.op_type) == -1 and _may_mix_positions(graph, node):
            break
        if node.op_type in (*_MIXING, *_SOFTMAXES):
            own = _MIXING.get(node.op_type) or site.get("axis", -1 if site.opset >= _FIRST_OPSET_WITH_LAST_AXIS else 1)
            size = (site.type_of(name).dims or (None,) * rank)[own]
            return axes[own], size if isinstance(size, int) else None
        if node.op_type == "Transpose":
            order = list(site.get("perm", range(rank)[::-1]))
            axes = [axes[order.index(at)] for at in range(rank)]
        alike = (each for at, each in enumerate(node.input) if site.rank(at) == rank and each not in graph.constants)
        name = next(alike, "")
    return None, None


def _may_mix_positions(graph: ModelGraph, product: NodeProto) -> bool:
    """Whether a product has its weights first, or follows such a one or a convolution, as in upsampling."""
    before = graph.producers.get(product.input[0])
    if before and before.op_type in _MIXING:
        return _MIXING[before.op_type] == 1 or before.input[0] in graph.constants
    return product.input[0] in graph.constants


def _unasked(state: State) -> dict[str, str]:
    """Choose for each large output the reduction that clearly suits it, if any does."""
    wishes, graph = {}, state.graph
    for name, value in state.lab.outputs.items():
        is_large = isinstance(value, np.ndarray) and value.nbytes >= COSTLY_BYTES and value.ndim >= 3
        if not (is_large and is_float(value.dtype) and name in graph.outputs) or name in state.lab.carried:
            continue
        axis, picture = _channel_axis(graph, name, value.ndim)[0], as_picture(name, value)
        if _last_operator(graph, name) in _SOFTMAXES or (picture is None and may_be_scores(name)):
            if axis is not None and value.shape[axis] > 2:
                wishes[name] = CLASSES
        elif picture is not None and picture.shape[-1] > 1:
            wishes[name] = PICTURE
    return wishes


def _propose(state: State) -> Change | None:
    return reducing(state.graph, wishes, lambda: [state.lab.outputs]) if (wishes := _unasked(state)) else None


def _gain(state: State) -> float:
    if ASKED.name in state.fixes or SPLIT in state.permissions or not state.lab.ms > 0:
        return 0
    return gain_from_copying_less(state, sum(state.lab.outputs[name].nbytes for name in _unasked(state)))


ASKED = Move("reduce-outputs", lambda _: None)
UNASKED = Move(ASKED.name, _propose, Role.SPEED, OUTPUTS, gain=_gain)
