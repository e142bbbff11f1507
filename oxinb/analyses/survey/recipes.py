"""How each operator is surveyed. One recipe serves every opset: see `models`."""

from dataclasses import dataclass, field, replace
from typing import Any

from onnx import TensorProto

from oxinb.analyses.survey.operands import Operand


@dataclass(frozen=True)
class Recipe:
    """`options` become attributes or constant inputs, whichever the opset has under that name.

    subjects: the operator is defined in a type if one of this many leading operands without a type of its own takes it.
    steps: by how much an integer output may differ, where it is rounded from inexact arithmetic.
    """

    operands: tuple[Operand, ...]
    options: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    subjects: int = 1
    steps: int = 0


def _each(
    names: str, *operands: Operand, outputs: int = 1, subjects: int = 1, steps: int = 0, **options: Any
) -> dict[str, Recipe]:
    return dict.fromkeys(names.split(), Recipe(operands, options, outputs, subjects, steps))


def _weights(shape: str, low: float = -0.25, high: float = 0.25) -> Operand:
    return Operand(shape, (low, high), (-3, 3), constant=True)


def _scale(value: float, type: str = "float32") -> Operand:
    return Operand("", (value, value), (1, 1), type=type, constant=True)


def _indices(shape: str, most: int = 15) -> Operand:
    return Operand(shape, integers=(0, most), type="int64")


def _recurrent(name: str, gates: int) -> dict[str, Recipe]:
    weights = _weights(f"1 {gates * 16} hidden")
    return _each(name, Operand("steps batch hidden"), weights, weights, hidden_size=16)


_X = Operand()
_POSITIVE = Operand(floats=(0.25, 4), integers=(1, 9))
_WHOLE = Operand(integers=(-2, 2), how="whole")
_DISTINCT = Operand(how="distinct")
_MASK = Operand(type="bool")
_IMAGE = Operand("1 channels height width")
_CHANNEL, _POSITIVE_CHANNEL = _weights("channels"), _weights("channels", 0.5, 1.5)
_KERNEL, _MATRIX = _weights("channels channels 3 3"), _weights("columns columns")
_ZERO = Operand("", integers=(0, 0), constant=True)
_PADS = [1, 1, 1, 1]
_WINDOW: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
_STEP = _scale(0.11)

RECIPES: dict[str, Recipe] = {
    # Element by element
    **_each("Abs Neg Sign Ceil Floor Round Exp Erf Sin Cos Atan Sinh Cosh Asinh Not BitwiseNot", _X),
    **_each("Log Sqrt Reciprocal", _POSITIVE),
    **_each("Acos Asin Atanh Tan", Operand(floats=(-0.9, 0.9))),
    **_each("Acosh", Operand(floats=(1.1, 4))),
    **_each("IsNaN IsInf", Operand(how="special")),
    **_each("Add Mul Sum Mean Min Max And Or Xor BitwiseAnd BitwiseOr BitwiseXor", _X, _X),
    **_each("Sub", Operand(integers=(9, 30)), _X),
    **_each("Div", Operand(integers=(-99, 99)), _POSITIVE),
    **_each("Mod", Operand(integers=(-30, 30), how="halves"), Operand(integers=(1, 9), how="whole"), fmod=1),
    **_each("Pow", _POSITIVE, Operand(integers=(0, 3))),
    **_each("BitShift", _X, Operand(integers=(0, 3)), direction="LEFT"),
    **_each("Equal Greater GreaterOrEqual Less LessOrEqual", _WHOLE, _WHOLE),
    **_each("Where", _MASK, _X, _X),
    **_each("Clip", _X, min=0.0, max=1.0),
    **_each("Cast", _X, to=TensorProto.INT16),
    # Activations
    **_each("Relu LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish Shrink", _X),
    **_each("Sigmoid HardSigmoid HardSwish Tanh Softplus Softsign Softmax LogSoftmax", _X),
    **_each("PRelu", _X, _weights("columns")),
    **_each("Hardmax", _DISTINCT),
    # Reductions
    **_each("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", _X, axes=[1]),
    **_each("ReduceLogSum", _POSITIVE, axes=[1]),
    **_each("ReduceLogSumExp", _X, axes=[1]),
    **_each("ReduceProd", Operand("batch steps hidden", (0.5, 1.5), (-3, 3)), axes=[1]),
    **_each("ArgMax ArgMin", _DISTINCT, axis=1),
    **_each("TopK", _DISTINCT, outputs=2, k=[4]),
    **_each("CumSum", _X, axis=1),
    # Layers
    **_each("MatMul", _X, _MATRIX),
    **_each("Gemm", _X, _MATRIX, _weights("columns")),
    **_each("Einsum", _X, _MATRIX, equation="ij,jk->ik"),
    **_each("Det", Operand("batch 8 8", (-1, 1))),
    **_each("Conv ConvTranspose", _IMAGE, _KERNEL, pads=_PADS),
    **_each("MaxPool AveragePool LpPool", _IMAGE, **_WINDOW),
    **_each("GlobalMaxPool GlobalAveragePool GlobalLpPool", _IMAGE),
    **_each("MeanVarianceNormalization", _IMAGE, axes=[0, 2, 3]),
    **_each("LRN", _IMAGE, size=3, alpha=0.5),
    **_each("BatchNormalization", _IMAGE, _POSITIVE_CHANNEL, _CHANNEL, _CHANNEL, _POSITIVE_CHANNEL),
    **_each("InstanceNormalization", _IMAGE, _POSITIVE_CHANNEL, _CHANNEL),
    **_each("GroupNormalization", _IMAGE, _POSITIVE_CHANNEL, _CHANNEL, num_groups=16),
    **_each("LayerNormalization", _X, _weights("columns", 0.5, 1.5), _weights("columns")),
    **_each("RMSNormalization", _X, _weights("columns", 0.5, 1.5)),
    **_each("LpNormalization", _X),
    **_recurrent("RNN", 1),
    **_recurrent("GRU", 3),
    **_recurrent("LSTM", 4),
    # Images
    **_each("Resize Upsample", _IMAGE, scales=[1.0, 1.0, 2.0, 2.0], mode="linear"),
    **_each("GridSample", _IMAGE, Operand("1 height width 2", (-0.9, 0.9))),
    **_each("DepthToSpace SpaceToDepth", _IMAGE, blocksize=2),
    **_each("MaxRoiPool", _IMAGE, rois=[[0.0, 0.0, 0.0, 3.0, 3.0]], pooled_shape=[2, 2]),
    **_each("RoiAlign", _IMAGE, rois=[[0.5, 0.5, 3.0, 3.0]], batch_indices=[0], output_height=2, output_width=2),
    # Moving data
    **_each("Identity Transpose Trilu EyeLike Dropout", _X),
    **_each("NonZero", _WHOLE),
    **_each("Flatten", _IMAGE, axis=2),
    **_each("Reshape", _X, shape=[-1, 4]),
    **_each("Squeeze", _IMAGE, axes=[0]),
    **_each("Unsqueeze", _X, axes=[0]),
    **_each("Expand", _X, shape=[2, 1, 1]),
    **_each("Tile", _X, repeats=[1, 2]),
    **_each("Concat", _X, _X, axis=1),
    **_each("Split", _IMAGE, outputs=2, axis=1, split=[4, 12]),
    **_each("Slice", _X, starts=[1], ends=[-1], axes=[1]),
    **_each("Pad", _X, pads=_PADS),
    **_each("Gather", _X, _indices("rows")),
    **_each("GatherElements", _X, _indices("rows columns"), axis=1),
    **_each("GatherND", _X, _indices("rows 1")),
    **_each("ScatterElements", _X, Operand(how="order", type="int64"), _X, axis=1),
    **_each("ScatterND", _X, _indices("1 1"), Operand("1 columns")),
    **_each("Compress", _X, Operand("rows", type="bool"), axis=0),
    **_each("ReverseSequence", Operand("steps batch hidden"), replace(_indices("batch"), integers=(1, 4))),
    # Quantised
    **_each("QuantizeLinear", _X, _scale(1 / 32, ""), _ZERO, subjects=3),
    **_each("DequantizeLinear", _X, _scale(1 / 32, ""), _ZERO, subjects=2),
    **_each("DynamicQuantizeLinear", _X, outputs=3, steps=1),
    **_each("MatMulInteger", _X, _MATRIX),
    **_each("ConvInteger", _IMAGE, _KERNEL, pads=_PADS),
    **_each("QLinearMatMul", _X, _STEP, _ZERO, _MATRIX, _STEP, _ZERO, _STEP, _ZERO, steps=1),
    **_each("QLinearConv", _IMAGE, _STEP, _ZERO, _KERNEL, _STEP, _ZERO, _STEP, _ZERO, steps=1, pads=_PADS),
}
