"""A move, which is one kind of change to a model; and the state and measurements that it is given."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from itertools import chain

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
OUTPUTS = "outputs"  # a permission that is given by naming the outputs to keep
MAX_LENGTH = "max-length"  # a permission that is given by naming the cache's length


class Role(Flag):
    """When the search tries a move."""

    CURE = auto()  # for a fault that placement foresees: all cures come first, together, and again after other moves
    REMEDY = auto()  # on a candidate that is still faulty, one after another
    SPEED = auto()  # on a candidate that works, in every combination
    ALONE = auto()  # on the original, to show what it does by itself


class Lab:
    """The measurements of a candidate that a move may ask for. This base class has none, and runs nothing."""

    @property
    def ms(self) -> float:
        """The milliseconds of one call; NaN unless it was timed."""
        return math.nan

    @property
    def cpu_ms(self) -> float:
        """The milliseconds of the original's call on the CPU."""
        return math.nan

    @property
    def seconds_left(self) -> float:
        return math.inf

    @property
    def outputs(self) -> Outputs:
        """The original's outputs on the first inputs."""
        return {}

    @property
    def carried_outputs(self) -> Collection[str]:
        """The outputs that a next step is made from."""
        return ()

    @property
    def parent(self) -> "State | None":
        """The state of the candidate that it was made from."""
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
    def has_growing_inputs(self) -> bool:
        """Whether its inputs have other shapes at each step."""
        return False

    @property
    def has_growing_cache(self) -> bool:
        """Whether it is a language model, or the decoder of one, whose cache grows."""
        return False

    def fixed_cache(self, graph: ModelGraph, max_length: int) -> FixedCache:
        """Make the static graphs of a model that `has_growing_cache`."""
        raise CannotFix("Nothing can be run here.")

    def blame(self) -> Blame | None:
        """Find the nodes that make it faulty."""
        return None

    def longer_inputs(self) -> Feeds | None:
        """Find inputs that are several times as long, and that the original takes."""
        return None

    def passes(self, move: "Move", change: Change) -> bool:
        """True if a change gives the right outputs on the workload. The candidate is not kept."""
        raise CannotFix("Nothing can be run here.")

    def profile(self) -> tuple[Recording, Recording, Breakdown]:
        """Profile it on the CPU and on DirectML, and break its call on DirectML down."""
        raise CannotFix("Nothing can be run here.")


@dataclass(frozen=True, eq=False)
class State:
    """What a move is given: a model as it stands, perhaps after other moves.

    placement: None where the runtime cannot load the model.  fed: the first inputs.
    fixes: the names of the moves so far.  permissions: those that they need.
    """

    model: Model
    provider: Provider
    placement: Placement | None
    fed: Inputs
    keep_dynamic: frozenset[str] = frozenset()
    fixes: Collection[str] = ()
    permissions: Collection[str] = ()
    lab: Lab = field(default_factory=Lab)
    placed_graph: ModelGraph | None = None  # the graph that was placed, unless it is the model's own

    @cached_property
    def graph(self) -> ModelGraph:
        """The graph to rewrite: it knows the sizes that are fed, but assumes nothing that another call could break."""
        return replace(graph_of(self.model).without_stale_shapes(), shapes=self.fed.shapes, for_rewriting=True)

    @cached_property
    def inlined(self) -> ModelGraph:
        """`graph` with its local functions inlined. Every node's name still starts with an id of the file."""
        return inlined(self.graph)

    def with_step_shapes(self, graph: ModelGraph) -> ModelGraph:
        """Give a form of the model the shapes of one step, if its cache has a fixed length. Else return it as it is."""
        if not (self.provider.max_length and self.lab.has_growing_cache):
            return graph
        return graph.with_types(self.lab.fixed_cache(graph, self.provider.max_length).step_types)

    @property
    def adapter_types(self) -> tuple[str, ...]:
        return self.placement._adapter_types if self.placement else DEFAULT_ADAPTER_TYPES

    def falling_back(self, *reasons: Reason) -> set[str]:
        """Return the ids of the file's nodes that run on the CPU for one of these reasons."""
        return self._file_ids(sources for _, reason, sources in self._placed_nodes if reason in reasons)

    def on_device(self) -> set[str]:
        """Return the ids of the file's nodes that do not run on the CPU."""
        return self.falling_back(Reason.NONE)

    def warned_of(self, *hazards: str) -> set[str]:
        """Return the ids of the file's nodes that have a warning with one of these names."""
        warned = {node_id for node_id, hazard in self._warnings if hazard in hazards}
        return self._file_ids(sources for node_id, _, sources in self._placed_nodes if node_id in warned)

    # Every move asks, so these are read from the placement's tables only once.
    @cached_property
    def _placed_nodes(self) -> list[tuple[str, Reason, Iterable[str]]]:
        return list(self.placement.nodes[["id", "reason", "sources"]].itertuples(index=False)) if self.placement else []

    @cached_property
    def _warnings(self) -> list[tuple[str, str]]:
        return list(self.placement.warnings[["id", "hazard"]].itertuples(index=False)) if self.placement else []

    def _file_ids(self, sources: Iterable[Iterable[str]]) -> set[str]:
        """Turn the sources of placed nodes into ids of the file. A step's nodes are matched by their outputs."""
        ids = set(chain.from_iterable(sources))
        if not (self.placement and self.placed_graph):
            return ids
        outputs = (self.placed_graph.by_id[node_id].output[0] for node_id in ids)
        producers = graph_of(self.model).producers
        return {origin(producers[name]) for name in outputs if name in producers}


@dataclass(frozen=True)
class Move:
    """One kind of change. `propose` gives None where it does not fit, and raises CannotFix where it cannot be made.

    permission: one of PERMISSIONS, if it needs any.  rounds: it does not keep the values exactly.
    gain: for speed, how many times as fast it is expected to make a call; 0 where it does not fit. It runs nothing.
    shrink: how many times smaller it is expected to make the model, where it fits.
    cost: about how many trials' time it takes.  fallback: what to try in its place, if it is rejected.
    proves_fault: it is proposed only where it has measured a fault, so it helps even if DirectML cannot be run.
    """

    name: str
    propose: Callable[[State], Change | None]
    role: Role = Role.CURE
    permission: str = ""
    rounds: bool = False
    gain: Callable[[State], float] = lambda _: 1.0
    cost: float = 1
    fallback: "Move | None" = None
    shrink: Callable[[State], float] = lambda _: 1.0
    proves_fault: bool = False
