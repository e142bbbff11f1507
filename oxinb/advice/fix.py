"""What a fix is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from oxinb.analyses.profile.result import Part
from oxinb.backends.directml.probes import DEFAULT_ADAPTER_TYPES
from oxinb.backends.protocol import Reason
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model, graph_of
from oxinb.placement.result import Placement
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import Provider

COSTS = ("pin", "float16", "narrow", "steady-shapes", "split", "noise", "runtime")
PIN, FLOAT16, NARROW, STEADY_SHAPES, SPLIT, NOISE, RUNTIME = COSTS
OUTPUTS = "outputs"  # a cost that only naming the outputs to keep allows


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
    def graph(self) -> ModelGraph:
        """With the sizes that are fed, and with nothing taken for granted that may not hold on another call."""
        return replace(graph_of(self.model).without_stale_shapes(), shapes=self.fed.shapes, for_rewriting=True)

    @cached_property
    def inlined(self) -> ModelGraph:
        """`graph` with its local functions written out. Every node's name still starts with an id of the file."""
        return inlined(self.graph)

    @property
    def adapter_types(self) -> tuple[str, ...]:
        return self.placement._adapter_types if self.placement else DEFAULT_ADAPTER_TYPES

    def falling_back(self, *reasons: Reason) -> set[str]:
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
class Fix:
    """`propose` gives None where the fix does not fit. `cost` is one of COSTS, or empty for an exact rewrite.

    `shortens` are the parts of a call that it can.
    """

    name: str
    propose: Callable[[Case], Change | None]
    cost: str = ""
    shortens: tuple[Part, ...] = ()
