"""What a fix is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx import ModelProto

from oxinb.errors import OxinbError
from oxinb.graph.inference import Inference
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.placement.result import Placement
from oxinb.runtime.providers import Provider

PIN, FLOAT16, NARROW = COSTS = ("pin", "float16", "narrow")


class CannotFix(OxinbError):
    """The fix fits the model's trouble, but cannot be made here; the message says why."""


@dataclass(frozen=True, eq=False)
class Case:
    """A model as it stands, perhaps after other fixes.

    placement: None where the runtime cannot load the model. keep: the names of dimensions not to pin.
    """

    model: Model
    provider: Provider
    placement: Placement | None
    fed: Inputs
    keep: frozenset[str] = frozenset()

    @cached_property
    def known(self) -> Inference:
        return Inference(self.model._copy, self.fed.shapes)

    def falling_back(self, *reasons: str) -> set[str]:
        """The ids of the file's nodes behind the CPU nodes that have one of these reasons."""
        if self.placement is None:
            return set()
        nodes = self.placement.nodes
        return {each for sources in nodes.loc[nodes["reason"].isin(reasons), "sources"] for each in sources}

    def warned_of(self, *hazards: str) -> set[str]:
        """The ids of the file's nodes behind the warnings with one of these names."""
        if self.placement is None:
            return set()
        nodes, warnings = self.placement.nodes, self.placement.warnings
        warned = nodes["id"].isin(warnings.loc[warnings["hazard"].isin(hazards), "id"])
        return {each for sources in nodes.loc[warned, "sources"] for each in sources}


@dataclass(frozen=True)
class Change:
    """`proto` is an edited working copy: a node that keeps its id keeps its name, and "n7/Erf" becomes "NAME/Erf".

    `options` are fields of Provider.
    """

    description: str
    proto: ModelProto | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Fix:
    """`propose` gives None where the fix does not fit. `cost` is one of COSTS, or empty for an exact rewrite."""

    name: str
    propose: Callable[[Case], Change | None]
    cost: str = ""
