"""The result of `place`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.backends.directml.descriptors.descriptor import Descriptor
from oxinb.backends.directml.probes import DEFAULT_ADAPTER_TYPES
from oxinb.errors import OxinbError
from oxinb.lazy_views import view
from oxinb.model.model import Model
from oxinb.paths import PathLike, sparing
from oxinb.placement import findings
from oxinb.placement.descriptors import find_descriptor
from oxinb.placement.memory import Estimate, MemoryRow, estimate
from oxinb.placement.placer import Placer
from oxinb.placement.rows import NodeRow, ValueRow, WiringRow
from oxinb.results.findings import Finding
from oxinb.results.result import Result
from oxinb.rows import rows_of, table_of
from oxinb.runtime.providers import CPU, DEFAULT, DIRECTML, in_runtime, title_of
from oxinb.runtime.usage import MB
from oxinb.wording import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placement(Result, kind="placement"):
    """Where each node runs, and why. `source` is "observed" or "predicted".

    nodes: a row for each placed node, then for each node of the file that was removed.
    transfers: a row for each copy between CPU and GPU memory, with sizes for the input `shapes`.
    warnings: nodes that DirectML takes but then refuses, computes differently, or cannot fuse.
    target: empty for ONNX Runtime's DirectML. Otherwise the device "directml" is that target's GPU side.
    stages: of a pipeline, each stage's own placement. The tables then have a column `stage`.
    """

    _HEADLINES = ("source", "target", "counts", "share", "shapes")
    _TABLES = ("causes", "warnings", "nodes", "transfers", "partitions", "memory")
    _CHARTS = ("operators", "transfers")

    source: str
    nodes: pd.DataFrame
    transfers: pd.DataFrame
    warnings: pd.DataFrame
    shapes: dict[str, tuple[int, ...]]
    notes: tuple[str, ...] = ()
    target: str = ""
    stages: "dict[str, Placement]" = field(default_factory=dict)
    _device: str = DIRECTML
    _runtime: str = DEFAULT
    _planned: bool = False
    _adapter_types: tuple[str, ...] = DEFAULT_ADAPTER_TYPES
    _wiring: pd.DataFrame
    _values: pd.DataFrame
    _crash: str = ""  # the note which says that DirectML crashed when it was asked
    _failure: str = ""  # why no session could be created; it is one of `notes` too
    _chosen_sizes: str = ""  # the last of `notes`, without its remedy
    _level_unstated: tuple[str, ...] = ()  # the ids of nodes that a target takes without stating a level
    _placer: Placer | None = field(default=None, metadata={"saved": False})

    @property
    def counts(self) -> dict[str, int]:
        """The number of nodes on each device."""
        return {device: int((self.nodes["device"] == device).sum()) for device in (self._device, CPU)}

    @property
    def share(self) -> dict[str, float | None]:
        """The provider's share of the "nodes", and of the estimated "arithmetic" of those whose size is known."""
        on_directml, on_cpu = self.counts.values()
        flops = self.nodes["flops"]
        return {
            "nodes": on_directml / (on_directml + on_cpu) if on_directml + on_cpu else None,
            "arithmetic": float(flops[self.nodes["device"] == self._device].sum() / flops.sum())
            if flops.sum()
            else None,
        }

    @cached_property
    def causes(self) -> pd.DataFrame:
        """The causes of fallbacks that do real work, the costliest first."""
        return findings.causes(self.nodes, self.transfers)

    @cached_property
    def partitions(self) -> pd.DataFrame:
        """The connected runs of nodes on one device. Within a graph they can run in this order."""
        groups = self.nodes[self.nodes["partition"] >= 0].groupby("partition")
        table = groups.agg(
            device=("device", "first"), graph=("graph", "first"), nodes=("id", "size"), first=("name", "first")
        )
        flops = groups["flops"].sum().where(groups["flops"].count() == table["nodes"])
        return table.assign(flops=flops, real_work=groups["real_work"].any()).reset_index()

    @cached_property
    def memory(self) -> pd.DataFrame:
        """The estimated GPU memory for `shapes`: the `mb` of each `part`, "weights", "activations" and "cache".

        Activations are counted at their peak, in the rounded buffers that DirectML's provider keeps for them.
        """
        parts = [each._estimate.parts for each in self.stages.values() or [self]]  # a stage has a pool of its own
        return table_of(MemoryRow, (MemoryRow(part, sum(each[part] for each in parts) / MB) for part in parts[0]))

    def extract(self, partition: int) -> Model:
        """One partition as a model of its own, with inputs of the sizes that it gets for `shapes`."""
        ids = list(self.nodes.loc[self.nodes["partition"] == partition, "id"])
        if partition < 0 or not ids:
            raise OxinbError(f"There is no partition {partition}: they are numbered 0 to {len(self.partitions) - 1}.")
        if self.stages:
            raise OxinbError("Take a partition out of one of the pipeline's .stages.")
        if self._placer is None:
            raise OxinbError("A saved placement holds no weights. Place the model again to take a partition out.")
        with sparing(self._read):
            return self._placer.extract(ids, f"{self.model}, partition {partition}")

    def descriptor(self, node: str) -> Descriptor:
        """The DirectML operator that a node becomes, with its fields derived from the node. Pass a name or an id."""
        return find_descriptor(self, node)

    def plot_operators(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the number of nodes per operator type and device."""
        return self._plot("placement.plot_operators", ax)

    def plot_transfers(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the copies between CPU and GPU memory, the largest first."""
        return self._plot("placement.plot_transfers", ax)

    def save_graph(self, path: PathLike) -> Path:
        """Write the graph as a static SVG file."""
        with sparing(self._read):
            return Path(view("export.save_graph")(self, path))

    @cached_property
    def _estimate(self) -> Estimate:
        return estimate(rows_of(NodeRow, self.nodes), rows_of(WiringRow, self._wiring), rows_of(ValueRow, self._values))

    @property
    def _taker(self) -> str:
        """What to call the device that is not the CPU."""
        if self.target:
            return f"target '{shorten(self.target, 30)}'"
        return in_runtime(title_of(self._device), self._runtime)

    @property
    def _caveat(self) -> str:
        """What a picture of a target's placement must say."""
        return " ".join(self.notes) if self.target else ""

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _placed(self) -> "Placement":
        return self

    def _origin(self) -> str:
        whose = f" for target '{self.target}', not ONNX Runtime's DirectML" if self.target else ""
        return f"{self.model} · {self.source} placement{whose} · {self.provenance}"
