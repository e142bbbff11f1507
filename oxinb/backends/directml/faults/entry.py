"""The entry for one known fault, and the tests of a node that several conditions share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

import onnx

from oxinb.backends.protocol import Effect
from oxinb.graph.site import Site
from oxinb.rewrites.rule import Rule

REFUSED, DIFFERS = Effect.REFUSED, Effect.DIFFERS
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Softplus", "Softsign")


class When(Enum):
    """Which sessions show a fault."""

    ALWAYS = auto()
    FUSED = auto()  # only in a fused graph
    FUSED_WITH_PRODUCER = auto()  # and only where the node's first input is made in that graph too


@dataclass(frozen=True)
class KnownFault:
    """A kind of node that DirectML refuses or gets wrong: how to recognise it, what to tell the user, and its cure.

    operators: their keys, with `ms.` for com.microsoft; empty for any operator.
    example: the smallest model that shows it, in ONNX's text syntax.
    cure: the rewrite that avoids it. Without one, advice tries its general cure.
    by_chance: it leaves memory unwritten, which may hold the right values, so a run that agrees proves nothing.
    on_some_inputs: only some values or sizes show it, so a run that agrees proves nothing either.
    on_large_values: it is an overflow that most models never come near, so a run that agrees is believed.
    """

    name: str
    effect: Effect
    operators: str
    condition: Callable[[Site], object]
    detail: str
    example: str
    cure: Rule | None = None
    _: KW_ONLY
    opset: int = 17
    when: When = When.ALWAYS
    by_chance: bool = False
    on_some_inputs: bool = False
    on_large_values: bool = False

    def __post_init__(self) -> None:
        for name in ("operators", "example"):
            object.__setattr__(self, name, getattr(self, name).replace("ms.", "com.microsoft."))

    def is_about(self, key: str) -> bool:
        return not self.operators or key in self.operators.split()

    def applies(self, site: Site) -> bool:
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):  # a malformed node is the runtime's matter
            return self.is_about(site.key) and bool(self.condition(site))
        return False

    @property
    def model(self) -> onnx.ModelProto:
        contrib = ', "com.microsoft" : 1' if "com.microsoft" in self.example else ""
        imports = f'"" : {self.opset}{contrib}'
        return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> example {self.example}")


def dims(site: Site, index: int = 0) -> list[int | None]:
    """The sizes of an input as it will be fed, with None for an unknown one. Empty where the rank is not known."""
    return [dim if isinstance(dim, int) else None for dim in site.input(index).dims or ()]


def declared_dims(site: Site, index: int = 0) -> list[int | None]:
    """The sizes of an input as the file declares them, with None on a dynamic axis."""
    return [dim if isinstance(dim, int) else None for dim in site.type_of(site.node.input[index]).dims or ()]


def differ(one: int | None, other: int | None) -> bool:
    """Whether two sizes are both known, and unequal."""
    return None not in (one, other) and one != other


def has_empty_input(site: Site) -> bool:
    return any(0 in dims(site, at) for at in range(len(site.node.input)))


def has_nonempty_output(site: Site) -> bool:
    """Whether the node's result has any elements. DirectML skips a node whose result has none."""
    return 0 not in (site.output().dims or ())


def highest_rank(site: Site) -> int:
    return max([len(site.output().dims or ()), *map(site.rank, range(len(site.node.input)))])


def feeds_activation(site: Site) -> bool:
    reader = site.graph.only_consumer(site.node.output[0])
    return reader is not None and reader.op_type in _ACTIVATIONS
