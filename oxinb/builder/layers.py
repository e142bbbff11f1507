"""Activations, normalisations, convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oxinb.builder.arguments import integer
from oxinb.builder.arithmetic import Arithmetic
from oxinb.builder.checks import check, require
from oxinb.builder.inference import explained
from oxinb.builder.shaping import Shaping
from oxinb.builder.value import Operand, Value

PerAxis = int | Sequence[int]


class Layers(Arithmetic, Shaping):
    def relu(self, t: Operand, *, name: str | None = None) -> Value:
        """`max(t, 0)`."""
        return self._one("Relu", t, name=name)

    def sigmoid(self, t: Operand, *, name: str | None = None) -> Value:
        """`1 / (1 + exp(-t))`."""
        return self._one("Sigmoid", t, name=name)

    def tanh(self, t: Operand, *, name: str | None = None) -> Value:
        """The hyperbolic tangent of each element."""
        return self._one("Tanh", t, name=name)

    def leaky_relu(self, t: Operand, alpha: float = 0.01, *, name: str | None = None) -> Value:
        """`t` where it is positive, and `alpha * t` elsewhere."""
        return self._one("LeakyRelu", t, name=name, alpha=alpha)

    def gelu(self, t: Operand, *, name: str | None = None) -> Value:
        """The exact form. Below opset 20, which has no Gelu, it is built from Erf."""
        if self.opset >= 20:
            return self._one("Gelu", t, name=name)
        t = self._value(t)
        return self.mul(t * (self._one("Erf", t / math.sqrt(2)) + 1), 0.5, name=name)

    def softmax(self, t: Operand, axis: int = -1, *, name: str | None = None) -> Value:
        """Along the one axis at every opset, although ONNX's Softmax took all later axes too before 13."""
        if self.opset >= 13 or axis == -1:
            return self._one("Softmax", t, name=name, axis=axis)
        t = self._value(t)
        perm = list(range(_rank("Softmax", [t], axis)))
        perm[axis], perm[-1] = perm[-1], perm[axis]
        if perm == sorted(perm):
            return self.softmax(t, name=name)
        return self.transpose(self.softmax(self.transpose(t, perm), name=name), perm)

    def batch_normalization(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        *,
        name: str | None = None,
    ) -> Value:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias` for each channel, as in inference."""
        inputs = (x, scale, bias, mean, variance)
        return self._one("BatchNormalization", *inputs, name=name, epsilon=epsilon, momentum=momentum)

    def layer_normalization(
        self,
        x: Operand,
        scale: Operand,
        bias: "Operand | None" = None,
        axis: int = -1,
        epsilon: float = 1e-5,
        *,
        name: str | None = None,
    ) -> Value:
        """Over `axis` and all later axes. Below opset 17 it is built from means."""
        if self.opset >= 17:
            return self._one("LayerNormalization", x, scale, bias, name=name, axis=axis, epsilon=epsilon)
        x = self._value(x)
        weights = [self._value(each, x._type.element) for each in ([scale] if bias is None else [scale, bias])]
        rank = _rank("LayerNormalization", [x, *weights], axis)
        axes = range(axis % rank - rank, 0)
        wide = self.cast(x, np.float32) if x.dtype.itemsize < 4 else x  # as the operator does: squares overflow
        centred = wide - self.reduce_mean(wide, axes)
        normal = centred / self.sqrt(self.reduce_mean(centred * centred, axes) + epsilon)
        normal = normal if wide is x else self.cast(normal, x.dtype)
        if bias is None:
            return self.mul(normal, weights[0], name=name)
        return self.add(normal * weights[0], weights[1], name=name)

    def conv(
        self,
        x: Operand,
        weight: Operand,
        bias: "Operand | None" = None,
        kernel_shape: PerAxis | None = None,
        strides: PerAxis | None = None,
        pads: PerAxis | None = None,
        dilations: PerAxis | None = None,
        group: int = 1,
        *,
        name: str | None = None,
    ) -> Value:
        """`weight` is [filters, channels / group, *kernel]. `pads` lists every axis's start, then every end."""
        window = _window(x, kernel_shape=kernel_shape, strides=strides, pads=pads, dilations=dilations)
        return self._one("Conv", x, weight, bias, name=name, group=group, **window)

    def max_pool(
        self,
        x: Operand,
        kernel_shape: PerAxis,
        strides: PerAxis | None = None,
        pads: PerAxis | None = None,
        *,
        name: str | None = None,
    ) -> Value:
        """As in ONNX, strides are 1 unless given."""
        return self._one("MaxPool", x, name=name, **_window(x, kernel_shape=kernel_shape, strides=strides, pads=pads))

    def average_pool(
        self,
        x: Operand,
        kernel_shape: PerAxis,
        strides: PerAxis | None = None,
        pads: PerAxis | None = None,
        count_include_pad: bool = False,
        *,
        name: str | None = None,
    ) -> Value:
        """As in ONNX, strides are 1 unless given."""
        window = _window(x, kernel_shape=kernel_shape, strides=strides, pads=pads)
        return self._one("AveragePool", x, name=name, count_include_pad=count_include_pad, **window)

    def global_average_pool(self, x: Operand, *, name: str | None = None) -> Value:
        """The mean over the spatial axes, which stay with size 1."""
        return self._one("GlobalAveragePool", x, name=name)


def _window(x: Operand, **options: PerAxis | None) -> dict[str, Any]:
    """One number stands for the same on every spatial axis."""
    axes = len(getattr(x, "shape", None) or ()) - 2
    return {
        name: [given] * axes * (2 if name == "pads" else 1) if isinstance(given, int | np.integer) else given
        for name, given in options.items()
    }


def _rank(op: str, operands: Sequence[Value], axis: int) -> int:
    """Checks an operator that this opset makes us build from others, and gives its input's rank."""
    with explained(op, operands):
        require(operands[0].shape is not None, "At this opset its input's rank must be known. Reshape it first.")
        check(op, operands, {"axis": integer(axis, "axis")})
    return len(operands[0].shape or ())
