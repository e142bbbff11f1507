"""The rows of a placement's tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from oxinb.backends.protocol import Reason
from oxinb.graph.values import Dimension
from oxinb.runtime.providers import CPU

REMOVED = "removed"  # in place of a device


class Source(StrEnum):
    OBSERVED = "observed"
    PREDICTED = "predicted"


def directions(device: str) -> tuple[str, str]:
    """A transfer's direction: an upload, and a download."""
    return f"{CPU}->{device}", f"{device}->{CPU}"


@dataclass
class NodeRow:
    """`sources` are the ids of the file's nodes behind it; `root` is the id of the node that put it on the CPU."""

    id: str
    name: str
    op: str
    domain: str
    graph: str
    device: str
    reason: Reason = Reason.NONE
    real_work: bool = False
    detail: str = ""
    sources: list[str] = field(default_factory=list)
    root: str = ""
    partition: int = -1
    flops: float = 0.0


@dataclass(frozen=True)
class TransferRow:
    """`memcpy` is true where the runtime adds a node for the copy. `cause_id` is empty for the model's own edges."""

    tensor: str
    direction: str
    bytes: float
    cause: str
    cause_id: str
    graph: str
    per_iteration: bool
    memcpy: bool


@dataclass(frozen=True)
class CauseRow:
    op: str
    reason: Reason
    nodes: int
    flops: float
    crossings: int
    bytes: float
    example: str
    detail: str


@dataclass(frozen=True)
class WiringRow:
    """What a saved placement keeps of a node, to draw and describe it."""

    id: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]
    opset: int


@dataclass(frozen=True)
class ValueRow:
    """`role` is "input", "output", "constant" or empty. State is carried from one call to the next."""

    name: str
    type: str
    shape: str
    bytes: float
    graph: str
    role: str
    is_state: bool = False
    dims: Sequence[Dimension] | None = None
