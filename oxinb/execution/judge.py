"""The one judge: tolerances, and the verdicts that they give."""

import math
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd
from onnx import TensorProto

from oxinb.arguments import amount
from oxinb.execution.difference import Difference, difference
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import type_name, value_types
from oxinb.model.model import Model, graph_of
from oxinb.runtime.session import Outputs

_TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1, "quantised": 1e-1}
_EIGHT_BIT_FLOATS = 0.25
_QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")
_REPEATABLE = 1e-4  # a reference whose threads add up in another order stays below this


class Untested(StrEnum):
    """Why a value has no verdict, as the column `finding` has it. Saved results hold these words."""

    FELL_BACK = "not tested: fell back to the CPU"
    COULD_NOT_RUN = "not tested: could not run"
    NO_REFERENCE = "no reference"
    ONLY_PROVIDER = "nothing to compare with"
    RANDOM = "random: the reference differs from itself"
    RANDOM_NODE = "random: every provider is given the reference's values"


@dataclass(frozen=True)
class Judgement:
    """`finding` says what differs, where the error alone does not."""

    error: float
    tolerance: float
    finding: str = ""

    @property
    def passed(self) -> bool | None:
        return None if math.isnan(self.error) else self.error <= self.tolerance


@dataclass(frozen=True)
class Judge:
    """For a model of this `precision`. The user's `tolerance` replaces the defaults for floats.

    least: raises those defaults.  steps: by how much integers may differ; without it they must be equal.
    """

    precision: str
    tolerance: float | None = None
    least: float = 0
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", amount("tolerance", self.tolerance, "1e-3"))

    @classmethod
    def of(cls, model: Model, tolerance: float | None = None) -> "Judge":
        return cls(precision_of(graph_of(model)), tolerance)

    def limit(self, type: str) -> float:
        if "float" not in type:
            return 0.0
        default = max(_TOLERANCES.get(type, _EIGHT_BIT_FLOATS), _TOLERANCES[self.precision], self.least)
        return default if self.tolerance is None else self.tolerance

    def outputs(self, expected: Outputs, actual: Outputs) -> dict[str, Judgement]:
        """Of the outputs that both have."""
        return {
            name: self._judge(difference(expected[name], value)) for name, value in actual.items() if name in expected
        }

    def wrong(self, expected: Outputs, actual: Outputs) -> dict[str, Judgement]:
        return {name: each for name, each in self.outputs(expected, actual).items() if each.passed is False}

    def table(self, errors: pd.DataFrame) -> pd.DataFrame:
        """A table of `type` and `error`, with the columns `tolerance` and `passed`."""
        limits = list(map(self.limit, errors["type"]))
        passed = [Judgement(*each).passed for each in zip(errors["error"], limits, strict=True)]
        return errors.assign(
            tolerance=pd.Series(limits, errors.index, float),
            passed=pd.Series(passed, errors.index, object if None in passed else bool),
        )

    def _judge(self, found: Difference) -> Judgement:
        if self.steps is not None and found.mismatches and "int" in found.type:
            return Judgement(found.max_abs, float(self.steps), f"{found.finding}, by {found.max_abs:g} at most")
        return Judgement(found.error, self.limit(found.type), found.finding)


def random_outputs(first: Outputs, again: Outputs) -> list[str]:
    """Those in which two runs of one provider on the same inputs differ. They can have no verdict."""
    return [name for name, value in first.items() if difference(value, again[name]).error > _REPEATABLE]


def precision_of(graph: ModelGraph) -> str:
    """The coarsest arithmetic in the model: a float32 output is only as exact as the float16 before it."""
    found = {
        "float64",
        *(type_name(each.element) for scope in graph.scopes.values() for each in value_types(scope).values()),
    }
    for node in graph.nodes:
        if node.op_type.startswith(_QUANTISING):
            found.add("quantised")
        elif node.op_type == "Cast":
            found.add(type_name(graph.site(node).get("to", TensorProto.UNDEFINED)))
    return max(sorted(found & _TOLERANCES.keys()), key=_TOLERANCES.__getitem__)
