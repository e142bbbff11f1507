"""Facts about ONNX's operators that hold on every provider."""

from functools import cache

import onnx
from onnx import NodeProto

from oxinb.graph import walk

# What the release of ONNX Runtime that oxinb installs can read.
NEWEST_OPSET, NEWEST_IR_VERSION = 25, 13
NEWEST_OPSETS = {
    "": NEWEST_OPSET,
    "ai.onnx.ml": 5,
    "ai.onnx.training": 1,
    "ai.onnx.preview.training": 1,
    "com.microsoft": 1,
}

RANDOM_OPERATORS = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)
SHAPE_OPERATORS = ("Shape", "Size", "SequenceLength", "OptionalHasElement")  # they read no element of their input

# These copy or select elements, and compute nothing.
MOVES = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "Where", "Pad"),
)
_QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")


def quantises(node: NodeProto) -> bool:
    """Whether the node rounds what the model computes to a few bits."""
    in_int8 = node.op_type == "MatMulNBits" and walk.attributes(node).get("accuracy_level") == 4
    return in_int8 or node.op_type.startswith(_QUANTISING)


def operator_key(domain: str, op: str) -> str:
    """Name an operator, with its domain unless that is the default, as in "com.microsoft.Gelu"."""
    return f"{domain}.{op}" if domain else op


@cache
def schema_at(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None


def is_random(node: NodeProto) -> bool:
    """Whether the node, or one in its bodies, can give other values on each run."""
    training = node.op_type == "Dropout" and any(node.input[2:])
    inner = (nested for _, body in walk.bodies(node) for nested in body.node)
    return node.op_type in RANDOM_OPERATORS or training or any(map(is_random, inner))
