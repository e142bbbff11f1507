"""Leaves less to copy from the GPU: an output becomes its best class, or an 8-bit picture."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from oxinb.advice.move import OUTPUTS, SPLIT, Move, Role, State
from oxinb.advice.moves.outputs import COSTLY_BYTES, gain_from_copying_less
from oxinb.analyses.compare.pictures import as_picture
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, is_float
from oxinb.rewrites.reductions import Classes, Picture, Reduction, reduced
from oxinb.rewrites.rule import Change
from oxinb.runtime.session import Outputs

CLASSES, PICTURE = Classes.word, Picture.word
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_WISH = re.compile(rf"{CLASSES}(?::\s*(-?\d+))?|{PICTURE}(?::{_NUMBER},{_NUMBER})?")
_MIXING = {"Conv": 1, "ConvTranspose": 1, "MatMul": -1, "Gemm": -1}  # and the axis of their channels
_SOFTMAXES, _FIRST_OPSET_WITH_LAST_AXIS = ("Softmax", "LogSoftmax"), 13
_RESHAPING = ("Reshape", "Einsum", "DepthToSpace", "Gather", "GatherND", "If", "Loop", "Scan")
_BRIGHT, _DARK, _SIGNED_REACH = 16, -0.25, 1.5


def check_wish(name: str, wish: object) -> None:
    """Refuse what is no reduction, before anything is run."""
    if not (isinstance(wish, str) and _WISH.fullmatch(wish)):
        raise OxinbError(
            f"outputs has {wish!r} for '{name}'. It can be None, '{CLASSES}' or '{PICTURE}', or those with the axis "
            f"or the range: '{CLASSES}:1', '{PICTURE}:-1,1'."
        )


def reducing(graph: ModelGraph, wishes: Mapping[str, str], outputs: Outputs) -> Change:
    """`outputs` are the original's, which show a picture's range."""
    chosen = {name: _reduction(graph, name, wish, outputs[name]) for name, wish in wishes.items()}
    text = " ".join(f"Make '{name}' {each.description}." for name, each in chosen.items())
    return Change(text, reduced(graph, chosen), reduced=chosen)


def _reduction(graph: ModelGraph, name: str, wish: str, value: object) -> Reduction:
    if not (isinstance(value, np.ndarray) and is_float(value.dtype) and value.ndim and name in graph.producers):
        raise OxinbError(f"'{name}' cannot become {wish!r}: it is not a tensor of floats that the model computes.")
    found = _WISH.fullmatch(wish)
    axis, low, high = found.groups() if found else (None, None, None)
    if wish.startswith(CLASSES):
        return _classes(graph, name, value, None if axis is None else int(axis))
    picture = _picture(value) if low is None or high is None else Picture(float(low), float(high))
    if picture.low >= picture.high:
        raise OxinbError(f"outputs has {wish!r} for '{name}'. Give the value of black first, then the larger of white.")
    return picture


def _picture(value: Array) -> Picture:
    """Tell 0 to 1 from -1 to 1 and from 0 to 255. Models overshoot a little, so the extremes do not count."""
    finite = value[np.isfinite(value)]
    dark, bright = np.quantile(finite, [0.05, 0.95]) if finite.size else (0, 1)
    if bright > _BRIGHT:
        return Picture(0, 255)
    return Picture(-1, 1) if dark < _DARK and max(-dark, bright) < _SIGNED_REACH else Picture(0, 1)


def _classes(graph: ModelGraph, name: str, value: Array, given: int | None) -> Classes:
    shape = f"'{name}' has shape {list(value.shape)}"
    axis, count = _channel_axis(graph, name, value.ndim)
    if given is not None and not -value.ndim <= given < value.ndim:
        raise OxinbError(f"{shape}, so it has no axis {given}.")
    if given is not None and given % value.ndim != axis:
        axis, count = given % value.ndim, None
    if axis is None and value.ndim > 2:
        raise OxinbError(f"{shape}, and the model does not show which axis has the classes. Say so: '{CLASSES}:1'.")
    axis = value.ndim - 1 if axis is None else axis
    if value.shape[axis] < 2:
        raise OxinbError(f"{shape}, with fewer than two classes along axis {axis}, so there is no best one.")
    return Classes(axis, count if count == value.shape[axis] else None)


def _channel_axis(graph: ModelGraph, name: str, rank: int) -> tuple[int | None, int | None]:
    """Follow a value back to the layer that makes its channels. Returns their axis, and their number if it is fixed."""
    axes = list(range(rank))  # for each of this value's, the output's
    while (node := graph.producers.get(name)) and node.op_type not in _RESHAPING:
        site = graph.site(node)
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


def _unasked(state: State) -> dict[str, str]:
    """Choose for each large output the reduction that suits it, if any does."""
    wishes = {}
    for name, value in state.lab.outputs.items():
        is_large = isinstance(value, np.ndarray) and value.nbytes >= COSTLY_BYTES and value.ndim >= 3
        if is_large and name in state.graph.outputs and name not in state.lab.carried:
            wish = CLASSES if as_picture(name, value) is None else PICTURE
            with suppress(OxinbError):
                _reduction(state.graph, name, wish, value)
                wishes[name] = wish
    return wishes


def _propose(state: State) -> Change | None:
    return reducing(state.graph, wishes, state.lab.outputs) if (wishes := _unasked(state)) else None


def _gain(state: State) -> float:
    if ASKED.name in state.fixes or SPLIT in state.permissions or not state.lab.ms > 0:
        return 0
    return gain_from_copying_less(state, sum(state.lab.outputs[name].nbytes for name in _unasked(state)))


ASKED = Move("reduce-outputs", lambda _: None)
UNASKED = Move(ASKED.name, _propose, Role.SPEED, OUTPUTS, gain=_gain)
