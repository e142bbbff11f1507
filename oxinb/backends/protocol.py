"""What placement asks of a back end. One that can also run models has an `ExecutionProvider` beside it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.runtime.providers import DIRECTML


class Reason(StrEnum):
    """Why a node is on the CPU."""

    NONE = ""
    NO_KERNEL = "no-kernel"
    OPSET = "opset"
    TYPE = "type"
    ATTRIBUTE = "attribute"
    LEVEL = "level"
    SHAPE_ARITHMETIC = "shape-arithmetic"
    UNKNOWN = "unknown"


class Effect(StrEnum):
    """What happens to a node that a back end takes and should not have, the worst first."""

    REFUSED = "refused"
    DIFFERS = "differs"
    UNFUSED = "unfused"


@dataclass(frozen=True)
class Refusal:
    reason: Reason
    detail: str


@dataclass(frozen=True)
class WarningRow:
    """A row of `Placement.warnings`."""

    id: str
    name: str
    op: str
    kind: Effect
    hazard: str
    detail: str


class Backend(ABC):
    """The rules of one back end, for one device and one set of options."""

    device = DIRECTML  # what the nodes that it takes are said to be on
    target = ""  # the name of a table of operators; such a back end judges the file's nodes, not the runtime's
    planned = False  # its kernels do not exist yet
    adapter_types: tuple[str, ...] = ()

    @abstractmethod
    def refusal(self, site: Site) -> Refusal | None:
        """Say why the back end does not take the node. None where it does."""

    @abstractmethod
    def notes(self, observed_on: str | None) -> list[str]:
        """List the caveats that a placement must show. `observed_on` is the runtime's version, if it was asked."""

    def unexplained(self) -> str:
        """The reason to give for a CPU node that no rule explains."""
        return "The reason is unknown."

    def has_kernel(self, site: Site) -> bool:
        return self.refusal(site) is None

    def remark(self, site: Site) -> str:
        """The detail to show for a node that the back end takes."""
        return ""

    def level_unstated(self, site: Site) -> bool:
        """Whether it takes the node only because its table does not say from which level it does."""
        return False

    def host_inputs(self, site: Site) -> tuple[int, ...]:
        """The positions of the inputs that the node's kernel reads in CPU memory."""
        return ()

    def host_outputs(self, site: Site) -> bool:
        """Whether the node's kernel leaves its outputs in CPU memory."""
        return False

    def warnings(self, graph: ModelGraph, taken: Collection[str], names: Mapping[str, str]) -> list[WarningRow]:
        """Find the trouble to expect among the nodes whose ids are `taken`. `names` are those to show, by id."""
        return []
