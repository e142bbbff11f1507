"""A plug-in provider as a back end. It is only ever observed, and its reasons are those of its list of kernels."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from oxinb.backends.directml.queries import host_inputs
from oxinb.backends.kernels import KernelTable
from oxinb.backends.plugins.execution import PluginExecution
from oxinb.backends.protocol import Backend, Refusal
from oxinb.backends.refusals import kernel_refusal
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.site import Site
from oxinb.paths import bundled
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import title_of


def table_file(name: str, version: str) -> Path:
    """The file of a plug-in's kernels.

    ONNX Runtime 1.24 cannot list those, so `scripts.make_kernel_table` asks a newer one.
    """
    return bundled("data") / f"{name}_{version}_kernels.json"


@cache
def _kernels(file: Path) -> KernelTable | None:
    return KernelTable.from_json(json.loads(file.read_text("utf-8"))) if file.is_file() else None


@dataclass(frozen=True)
class Plugin(Backend):
    """The rules of a plug-in. `kernels` is None where their list is not known, as when it compiles whole graphs."""

    device: str = field()
    kernels: KernelTable | None = None

    @classmethod
    def of(cls, engine: Engine, execution: PluginExecution) -> "Plugin":
        # Its options can add kernels, as enableInt64 does.
        file = table_file(execution.name, execution.version(engine.host))
        return cls(execution.name, None if "enableInt64" in engine.provider.options else _kernels(file))

    def refusal(self, site: Site) -> Refusal | None:
        return kernel_refusal(self.kernels, site, title_of(self.device), {}) if self.kernels else None

    def has_kernel(self, site: Site) -> bool:
        return self.kernels is not None and self.kernels.matches(site)

    def notes(self, observed_on: str | None) -> list[str]:
        own = "" if self.kernels else " Its list of kernels is not known, so no reason is either."
        title = title_of(self.device)
        return [f"{title} may add or cancel Transposes when it runs. oxinb has no list of its faults.{own}"]

    def unexplained(self) -> str:
        return f"The runtime chose the CPU, and the reason is unknown: {title_of(self.device)} does not say."

    def host_inputs(self, site: Site) -> tuple[int, ...]:
        """Give DirectML's: the inputs that describe the work, such as Reshape's shape, are the same on any GPU."""
        return host_inputs(site)

    def host_outputs(self, site: Site) -> bool:
        return site.node.op_type in SHAPE_OPERATORS
