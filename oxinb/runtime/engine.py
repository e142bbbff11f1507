"""A provider bound to the worker and adapter that will run it."""

from dataclasses import dataclass, replace
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.runtime.host import Host
from oxinb.runtime.providers import CPU, DIRECTML, LEVELS, Provider, short_name


@dataclass(frozen=True)
class Adapter:
    device_id: int
    name: str
    driver: str
    memory: int
    software: bool
    high_performance: bool


@dataclass(frozen=True)
class Engine:
    """`fell_back` is the cause, when the CPU stands in for the provider that was asked for."""

    host: Host
    provider: Provider
    adapter: Adapter | None = None
    fell_back: str | None = None
    reuses_buffers: bool = True  # planning that is quadratic where shapes are unknown

    @property
    def runs_on(self) -> str:
        return CPU if self.fell_back else self.provider._kind

    @property
    def title(self) -> str:
        return {CPU: "The CPU", DIRECTML: "DirectML"}.get(self.runs_on, self.runs_on)

    def on_cpu(self, cause: str) -> "Engine":
        return replace(self, adapter=None, fell_back=cause)

    def with_options(self, **options: Any) -> "Engine":
        return replace(self, provider=replace(self.provider, **options))

    def setup(self, copy: ModelGraph) -> dict[str, Any]:
        """Send the model, and return all that the worker needs to make a session of it."""
        provider = self.provider
        if provider.target and not self.fell_back:
            raise OxinbError("A target's routing can be run by Session, compare and sweep only.")
        device_id = self.adapter.device_id if self.adapter else provider._device_id
        return {
            **self.host.upload(copy),
            "provider": next(name for name in self.host.facts["providers"] if short_name(name) == self.runs_on),
            "provider_options": {} if device_id is None or self.runs_on == CPU else {"device_id": str(device_id)},
            "level": LEVELS[provider.optimization],
            "threads": provider.threads or 0,
            "config": provider._entries,
            "reuses_buffers": self.reuses_buffers,
            "custom_ops": list(copy.custom_ops),
        }
