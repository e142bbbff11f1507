"""A provider bound to the worker and adapter that will run it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.runtime.failures import RuntimeFailure, explain
from oxinb.runtime.host import Host, time_limit
from oxinb.runtime.providers import CPU, LEVELS, WINDOWSML, Provider, in_runtime, short_name


@dataclass(frozen=True)
class Adapter:
    device_id: int
    name: str
    driver: str
    memory: int
    software: bool
    high_performance: bool


@dataclass(frozen=True)
class DeviceRow:
    """A row of `oxinb.devices()`."""

    provider: str
    adapter: str = ""
    driver: str = ""
    usable: bool = False
    why_not: str = ""
    software: bool = False
    default: bool = False
    through_wine: bool = False
    runtime: str = ""
    types: str = ""
    library: str = ""
    warning: str = ""


class ExecutionProvider:
    """What it takes to run one of ONNX Runtime's providers. A back end overrides it; the CPU needs no more."""

    is_plugin = False
    keeps_values_on_device = False
    exposed_levels: tuple[str, ...] = ()  # the optimisation levels to try, in turn, when every tensor is an output

    @property
    def title(self) -> str:
        return ""

    @property
    def placing_options(self) -> dict[str, str]:
        """The provider's own options under which the graph that the runtime saves has the file's nodes."""
        return {}

    def find_host(self) -> Host | None:
        """The worker that has the provider, where that is not any worker. Raises ProviderAbsent."""
        return None

    def choose_adapter(self, host: Host, device_id: int | None) -> Adapter | None:
        """Raises ProviderAbsent."""
        return None

    def device_id(self, host: Host, adapter: Adapter) -> int:
        """The adapter's number in the worker of the moment. Raises RuntimeFailure."""
        return adapter.device_id

    def probe(self, engine: "Engine") -> None:
        """Find out what else there is to know of an adapter that works."""

    def describe(self, host: Host) -> str:
        """The library behind it, with its version."""
        return ""

    def provider_setup(self, engine: "Engine", graph: ModelGraph) -> dict[str, Any]:
        """How the worker is to name the provider, and its options."""
        host, provider = engine.host, engine.provider
        device_id = self.device_id(host, engine.adapter) if engine.adapter else provider._device_id
        device = {} if device_id is None or engine.runs_on == CPU else {"device_id": str(device_id)}
        return {
            "provider": next(name for name in host.facts["providers"] if short_name(name) == engine.runs_on),
            "provider_options": {} if engine.fell_back else device | provider._options,
        }

    def devices(self) -> list[DeviceRow]:
        return []

    def session_config(self, provider: Provider) -> dict[str, str]:
        """ONNX Runtime's configuration entries for the provider's options."""
        return {key: str(value) for key, value in provider.config.items()}

    def explain(self, raw: str, node_names: Mapping[str, str] | None = None) -> str:
        """One of the runtime's messages, in plain words."""
        return explain(raw, node_names)

    def needs_restart(self, raw: str) -> bool:
        """Whether the worker must be replaced after this failure."""
        return False


_PLAIN = ExecutionProvider()


@dataclass(frozen=True)
class Engine:
    """`fell_back` is the cause, when the CPU stands in for the provider that was asked for."""

    host: Host
    provider: Provider
    adapter: Adapter | None = None
    execution: ExecutionProvider = _PLAIN
    fell_back: str | None = None
    reuses_buffers: bool = True  # planning that is quadratic where shapes are unknown
    patience: float = math.inf  # seconds for a call, where that is less than the user's time limit
    purpose: str = field(default="", compare=False)  # of a session that the user did not ask for, such as "try inputs"
    stages: Mapping[str, "Engine"] = field(default_factory=dict, hash=False)  # of a pipeline, where they differ

    @classmethod
    def cpu(cls, host: Host, optimization: str = "all") -> "Engine":
        return cls(host, Provider(CPU, optimization=optimization))

    @property
    def runs_on(self) -> str:
        return CPU if self.fell_back else self.provider._kind

    @property
    def meant_runtime(self) -> str:
        """An application's own Python can have Windows ML's wheel without anyone saying so."""
        return WINDOWSML if self.adapter and self.host.is_windowsml else self.provider.runtime

    @property
    def title(self) -> str:
        title = "The CPU" if self.runs_on == CPU else self.execution.title or self.runs_on
        return title if self.fell_back else in_runtime(title, self.meant_runtime)

    @property
    def session_name(self) -> str:
        """How a message tells this session from the others in its worker."""
        label = CPU if self.fell_back else self.provider.label or self.provider._default_label
        where = "" if label.startswith(self.runs_on) else f" on {self.runs_on}"
        return f"the session '{label}'{where}" + (f" that oxinb uses to {self.purpose}" if self.purpose else "")

    def on_cpu(self, cause: str) -> "Engine":
        return replace(self, adapter=None, execution=_PLAIN, fell_back=cause, stages={})

    def with_options(self, **options: Any) -> "Engine":
        stages = {name: each.with_options(**options) for name, each in self.stages.items()}
        return replace(self, provider=replace(self.provider, **options), stages=stages)

    def declare(self, graph: ModelGraph, shapes: Mapping[str, Shape]) -> ModelGraph:
        """The graph as this provider is given it, for inputs of these shapes."""
        return graph.pinned(shapes) if self.provider.pin else graph

    def call(self, operation: str, doing: str, extra_seconds: float = 0, **arguments: Any) -> Any:
        """`Host.call`, with this provider's reading of a failure."""
        sooner = min(self.patience - time_limit(), 0)
        with self.host.reserved():
            try:
                return self.host.call(operation, f"{doing} in {self.session_name}", extra_seconds + sooner, **arguments)
            except RuntimeFailure as failure:
                self.recover_from(failure.raw)
                raise RuntimeFailure(self.execution.explain(failure.raw), failure.raw) from None

    def recover_from(self, raw: str) -> None:
        if self.execution.needs_restart(raw):
            self.host.stop()

    def call_on(self, graph: ModelGraph, operation: str, doing: str, **arguments: Any) -> Any:
        """Send the model, and call an operation that makes a session of it."""
        with self.host.reserved():
            return self.call(operation, doing, setup=self.setup(graph), **arguments)

    def setup(self, graph: ModelGraph) -> dict[str, Any]:
        """Send the model, and return all that the worker needs to make a session of it."""
        provider = self.provider
        if provider.target and not self.fell_back:
            raise OxinbError("A target's routing can be run by Session, compare and sweep only.")
        return {
            **self.host.upload(graph),
            **self.execution.provider_setup(self, graph),
            "level": LEVELS[provider.optimization],
            "threads": provider.threads or 0,
            "config": self.execution.session_config(provider),
            "reuses_buffers": self.reuses_buffers,
            "custom_ops": list(graph.custom_ops),
        }
