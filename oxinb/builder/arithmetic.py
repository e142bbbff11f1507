"""Element-wise operators, comparisons, products and reductions."""

from collections.abc import Sequence

from oxinb.builder.arguments import several
from oxinb.builder.core import Core
from oxinb.builder.value import Operand, Value

Axes = int | Sequence[int] | Value | None


class Arithmetic(Core):
    def add(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a + b`, with broadcasting."""
        return self._one("Add", a, b, name=name)

    def sub(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a - b`, with broadcasting."""
        return self._one("Sub", a, b, name=name)

    def mul(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a * b`, with broadcasting."""
        return self._one("Mul", a, b, name=name)

    def div(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """Integers divide towards zero, as in ONNX."""
        return self._one("Div", a, b, name=name)

    def pow(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a ** b`, with broadcasting."""
        return self._one("Pow", a, b, name=name)

    def equal(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a == b`, as booleans."""
        return self._one("Equal", a, b, name=name)

    def greater(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a > b`, as booleans."""
        return self._one("Greater", a, b, name=name)

    def less(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a < b`, as booleans."""
        return self._one("Less", a, b, name=name)

    def matmul(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`a @ b`, with broadcasting of the batch axes."""
        return self._one("MatMul", a, b, name=name)

    def neg(self, t: Operand, *, name: str | None = None) -> Value:
        """`-t`."""
        return self._one("Neg", t, name=name)

    def abs(self, t: Operand, *, name: str | None = None) -> Value:
        """The absolute value of each element."""
        return self._one("Abs", t, name=name)

    def sqrt(self, t: Operand, *, name: str | None = None) -> Value:
        """The square root of each element."""
        return self._one("Sqrt", t, name=name)

    def exp(self, t: Operand, *, name: str | None = None) -> Value:
        """e to the power of each element."""
        return self._one("Exp", t, name=name)

    def log(self, t: Operand, *, name: str | None = None) -> Value:
        """The natural logarithm of each element."""
        return self._one("Log", t, name=name)

    def gemm(
        self,
        a: Operand,
        b: Operand,
        c: "Operand | None" = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        trans_a: bool = False,
        trans_b: bool = False,
        *,
        name: str | None = None,
    ) -> Value:
        """`alpha * a @ b + beta * c`, for matrices."""
        return self._one("Gemm", a, b, c, name=name, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)

    def dot(self, a: Operand, b: Operand, *, name: str | None = None) -> Value:
        """`(a * b).sum(-1)`, which is not numpy's dot."""
        return self.reduce_sum(self.mul(a, b), -1, keepdims=False, name=name)

    def reduce_sum(self, t: Operand, axes: Axes = None, keepdims: bool = True, *, name: str | None = None) -> Value:
        """The sum over `axes`; by default over all."""
        return self._reduce("ReduceSum", t, axes, keepdims, name)

    def reduce_mean(self, t: Operand, axes: Axes = None, keepdims: bool = True, *, name: str | None = None) -> Value:
        """The mean over `axes`; by default over all."""
        return self._reduce("ReduceMean", t, axes, keepdims, name)

    def reduce_max(self, t: Operand, axes: Axes = None, keepdims: bool = True, *, name: str | None = None) -> Value:
        """The largest element over `axes`; by default over all."""
        return self._reduce("ReduceMax", t, axes, keepdims, name)

    def reduce_min(self, t: Operand, axes: Axes = None, keepdims: bool = True, *, name: str | None = None) -> Value:
        """The smallest element over `axes`; by default over all."""
        return self._reduce("ReduceMin", t, axes, keepdims, name)

    def _reduce(self, op: str, t: Operand, axes: Axes, keepdims: bool, name: str | None) -> Value:
        return self._one(op, t, name=name, axes=axes if several(axes) else None, keepdims=keepdims)
