from unittest import mock

import onnx

import oxinb
from oxinb.advice.move import Role
from oxinb.advice.moves import registry

CHAIN = "g (float[N, 8] x) => (float[N, 8] y) { a = Tanh(x) b = Mul(a, x) c = Sigmoid(b) y = Add(c, a) }"


class Clock:
    """Stands in for the module `time`. Each reading is `tick` seconds after the one before."""

    now, tick = 1.0, 0.001

    def monotonic(self):
        self.now += self.tick
        return self.now


CLOCK = Clock()


def slow_machine():
    """A context in which every piece of work seems to take long, so that advice does the least that it must."""
    return mock.patch.object(CLOCK, "tick", 10)


def only_moves(is_kept):
    """A context in which advice knows only some of its moves."""
    return mock.patch.object(registry, "MOVES", tuple(filter(is_kept, registry.MOVES)))


def only_remedies(*names):
    """A context in which advice has only these remedies. Any other that DirectML refuses would cost a new worker."""
    return only_moves(lambda move: move.role is not Role.REMEDY or move.name in names)


def advise_allowed(model, *, allow=(), also=(), seconds=0.02, **options):
    """`oxinb.advise` without the moves that lack a permission, but for those that need one in `also`.

    They cannot be the best, and trying them for the table takes most of the time.
    """
    permissions = {"", *([allow] if isinstance(allow, str) else allow), *also}
    if "pin" in permissions:
        permissions.add("steady-shapes")
    with only_moves(lambda move: move.permission in permissions):
        return oxinb.advise(model, allow=allow, seconds=seconds, **options)


def rows(advice):
    return advice.table.set_index("candidate")


def with_weights(model, **weights):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model
