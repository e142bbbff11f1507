"""What a move is, and what it is given."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property

from oxinb.advice.blame import Blame
from oxinb.analyses.profile.kernels import Recording
from oxinb.analyses.profile.parts import Breakdown
from oxinb.backends.directml.probes import DEFAULT_ADAPTER_TYPES
from oxinb.backends.protocol import Reason
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model, graph_of
from oxinb.placement.result import Placement
from oxinb.rewrites.fixed_cache.build import FixedCache
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.patch import origin
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.runtime.providers import Provider
from oxinb.runtime.session import Outputs

PERMISSION_WORDS = {
    "pin": "fixed sizes",
    "float16": "float16",
    "narrow": "narrower types",
    "steady-shapes": "slow changes of size",
    "split": "a split with the CPU",
    "noise": "noise as an input",
    "runtime": "another runtime",
    "int8": "8-bit weights",
    "int4": "4-bit weights",
}
PERMISSIONS = tuple(PERMISSION_WORDS)
PIN, FLOAT16, NARROW, STEADY_SHAPES, SPLIT, NOISE, RUNTIME, INT8, INT4 = PERMISSIONS
QUANTISED = frozenset({INT8, INT4})
OUTPUTS = "outputs"  # a permission that only naming the outputs to keep gives
MAX_LENGTH = "max-length"  # likewise, by naming a length


class Role(Flag):
    """When the search tries a move."""

    CURE = auto()  # of what placement foresees: all together, first, and again after each other move
    REMEDY = auto()  # on a set-up that is still faulty, in order
    SPEED = auto()  # on one that works, in every combination
    ALONE = auto()  # on the original, to show what it does by itself


class Lab:
    """What has been measured of a set-up, and further measurements of it. This one has none."""

    @property
    def ms(self) -> float:
        """The time of its call."""
        return math.nan

    @property
    def cpu_ms(self) -> float:
        """The time of the original's call on the CPU."""
        return math.nan

    @property
    def seconds_left(self) -> float:
        return math.inf

    @property
    def outputs(self) -> Outputs:
        """The original's, on the first inputs."""
        return {}

    @property
    def carried(self) -> Collection[str]:
        """The outputs that a next step is made from."""
        return ()

    @property
    def before(self) -> "State | None":
        """What it was made from."""
        return None

    @property
    def is_curable(self) -> bool:
        """Whether it is faulty, in a way that a remedy may help."""
        return False

    @property
    def is_timed(self) -> bool:
        """Whether there is a GPU to time it on."""
        return False

    @property
    def grows(self) -> bool:
        """Whether its inputs have other shapes at each step."""
        return False

    @property
    def generates(self) -> bool:
        """Whether it is a language model, or the decoder of one, with a cache that is not of fixed size."""
        return False

    def fixed_cache(self, graph: ModelGraph, max_length: int) -> FixedCache:
        """Make the static graphs of a model that `generates`."""
        raise CannotFix("Nothing can be run here.")

    def blame(self) -> Blame | None:
        """Find the nodes that make it faulty."""
        return None

    def longer(self) -> Feeds | None:
        """Find inputs that are several times as long, and that the original takes."""
        return None

    def passes(self, move: "Move", change: Change) -> bool:
        """Try a change on the first inputs, without keeping it."""
        raise CannotFix("Nothing can be run here.")

    def profile(self) -> tuple[Recording, Recording, Breakdown]:
        """Profile it on the CPU and on DirectML, and break its call on DirectML down."""
        raise CannotFix("Nothing can be run here.")


@dataclass(frozen=True, eq=False)
class State:
    """A model as it stands, perhaps after other moves.

    placement: None where the runtime cannot load the model.  keep: the names of dimensions not to pin.
    fixes: the names of the moves so far.  permissions: those that they need.
    """

    model: Model
    provider: Provider
    placement: Placement | None
    fed: Inputs
    keep: frozenset[str] = frozenset()
    fixes: Collection[str] = ()
    permissions: Collection[str] = ()
    lab: Lab = field(default_factory=Lab)
    placement_of: ModelGraph | None = None  # the graph that was placed, unless it is the model's own

    @cached_property
    def graph(self) -> ModelGraph:
        """With the sizes that are fed, and with nothing taken for granted that may not hold on another call."""
        return replace(graph_of(self.model).without_stale_shapes(), shapes=self.fed.shapes, for_rewriting=True)

    @cached_property
    def inlined(self) -> ModelGraph:
        """`graph` with its local functions written out. Every node's name still starts with an id of the file."""
        return inlined(self.graph)

    def as_run(self, graph: ModelGraph) -> ModelGraph:
        """A form of the model, read as if it declared a step's sizes where its cache has a fixed length."""
        if not (self.provider.max_length and self.lab.generates):
            return graph
        return graph.with_types(self.lab.fixed_cache(graph, self.provider.max_length).step_types)

    @property
    def adapter_types(self) -> tuple[str, ...]:
        return self.placement._adapter_types if self.placement else DEFAULT_ADAPTER_TYPES

    def falling_back(self, *reasons: Reason) -> set[str]:
        """The ids of the file's nodes behind the CPU nodes that have one of these reasons."""
        if self.placement is None:
            return set()
        nodes = self.placement.nodes
        return self._ids(nodes.loc[nodes["reason"].isin(reasons), "sources"])

    def warned_of(self, *hazards: str) -> set[str]:
        """The ids of the file's nodes behind the warnings with one of these names."""
        if self.placement is None:
            return set()
        nodes, warnings = self.placement.nodes, self.placement.warnings
        warned = nodes["id"].isin(warnings.loc[warnings["hazard"].isin(hazards), "id"])
        return self._ids(nodes.loc[warned, "sources"])

    def _ids(self, sources: Iterable[Iterable[str]]) -> set[str]:
        """With a cache of fixed length, the placement is that of a step, whose nodes are known by what they make."""
        ids = {each for own in sources for each in own}
        if not (self.placement and self.placement_of):
            return ids
        made, producers = (self.placement_of.by_id[each].output[0] for each in ids), graph_of(self.model).producers
        return {origin(producers[name]) for name in made if name in producers}


@dataclass(frozen=True)
class Move:
    """One kind of change. `propose` gives None where it does not fit, and raises CannotFix where it cannot be made.

    permission: one of PERMISSIONS, if it needs any.  rounds: it does not keep the values exactly.
    gain: for speed, how many times as fast it is expected to make a call; 0 where it does not fit. It runs nothing.
    shrink: how many times smaller it is expected to make the model, where it fits.
    cost: about how many trials' time it takes.  otherwise: what to try in its place, if it is rejected.
    """

    name: str
    propose: Callable[[State], Change | None]
    role: Role = Role.CURE
    permission: str = ""
    rounds: bool = False
    gain: Callable[[State], float] = lambda _: 1.0
    cost: float = 1
    otherwise: "Move | None" = None
    shrink: Callable[[State], float] = lambda _: 1.0
