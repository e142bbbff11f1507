"""Fields of the element-wise and activation operators, in the order of DirectML.h."""

from collections.abc import Callable
from functools import partial

from oxinb.backends.directml.descriptors.node import LEAST_RANK, Fields, Node

_ONE_AXIS_SINCE = 13
# Each field with the attribute that fills it, and ONNX's default.
_ACTIVATIONS: dict[str, dict[str, tuple[str, float]]] = {
    "Elu": {"Alpha": ("alpha", 1.0)},
    "Celu": {"Alpha": ("alpha", 1.0)},
    "LeakyRelu": {"Alpha": ("alpha", 0.01)},
    "ThresholdedRelu": {"Alpha": ("alpha", 1.0)},
    "HardSigmoid": {"Alpha": ("alpha", 0.2), "Beta": ("beta", 0.5)},
    "Selu": {"Alpha": ("alpha", 1.67326), "Gamma": ("gamma", 1.0507)},
    "Softplus": {"Steepness": ("", 1.0)},
}


def _unary(node: Node, **rest: None) -> Fields:
    return {"InputTensor": node.input().padded(), "OutputTensor": node.output.padded(), **rest}


def _broadcasting(node: Node, names: tuple[str, ...]) -> Fields:
    if len(node.inputs) != len(names):  # Sum, Min and Max of other counts become other operators, or several
        return {}
    inputs = {name: node.input(index).broadcast(node.output) for index, name in enumerate(names)}
    return {**inputs, "OutputTensor": node.output.padded()}


def _activation(node: Node) -> Fields:
    return _unary(node) | {field: float(node.get(*source)) for field, source in _ACTIVATIONS[node.key].items()}


def _softmax(node: Node) -> Fields:
    axes = softmax_axes(node)
    return _unary(node) | {"AxisCount": axes and len(axes), "Axes": axes}


def softmax_axes(node: Node) -> list[int] | None:
    """List a Softmax's axes among DirectML's padded ones. None where the rank is unknown.

    From opset 13 it has one axis; before that, that axis and all later ones.
    """
    rank = len(node.input().sizes or ())
    if not rank:
        return None
    padded = max(rank, LEAST_RANK)
    first = padded - rank + node.get("axis", -1) % rank
    new, old = [first], list(range(padded - rank + node.get("axis", 1) % rank, padded))
    return new if node.opset >= _ONE_AXIS_SINCE else old


_PLAIN = "Relu Sigmoid Tanh Softsign com.microsoft.Gelu Not Neg Sign Cast"
_SCALED = "Abs Ceil Floor Exp Log Sqrt Erf Reciprocal Sin Cos Tan Asin Acos Atan"
_BINARY = "Add Sub Mul Div Sum Min Max Mean Mod Equal Greater Less And Or Xor"
FILLERS: dict[str, Callable[[Node], Fields]] = {
    **dict.fromkeys(_PLAIN.split(), _unary),
    **dict.fromkeys(_SCALED.split(), partial(_unary, ScaleBias=None)),
    **dict.fromkeys(_BINARY.split(), partial(_broadcasting, names=("ATensor", "BTensor"))),
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    "PRelu": partial(_broadcasting, names=("InputTensor", "SlopeTensor")),
    "Where": partial(_broadcasting, names=("ConditionTensor", "ATensor", "BTensor")),
}
