"""Runs a plug-in provider, in a worker of its own on this machine."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from oxinb.backends.plugins.known import TRAITS, Library, Traits, webgpu_in
from oxinb.backends.proof import why_unusable
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.runtime.addons.record import ADDONS
from oxinb.runtime.engine import Adapter, DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import Ending, ProviderAbsent, RuntimeFailure, WorkerLost
from oxinb.runtime.host import Host, local_host
from oxinb.runtime.providers import WEBGPU, Provider, short_name, title_of
from oxinb.wording import listing, quoted


@dataclass(frozen=True)
class PluginExecution(ExecutionProvider):
    """Runs one plug-in provider. `library` is None for one that is not set up."""

    name: str
    library: Library | None

    is_plugin = True

    @property
    def title(self) -> str:
        return title_of(self.name)

    @property
    def traits(self) -> Traits:
        return TRAITS.get(self.name, Traits())

    @property
    def placing_options(self) -> dict[str, str]:
        return dict(self.traits.placing)

    def find_host(self) -> Host:
        if self.library is None:
            raise ProviderAbsent(ADDONS[self.name].how_to_add)
        if not os.path.isfile(self.library.path):  # noqa: PTH113 - Path.is_file raises on a long name
            raise ProviderAbsent(
                f"{self.title} cannot be loaded: there is no file '{self.library.path}'.{self._repair_hint}"
            )
        # With the path among its variables, each library has a worker to itself.
        host = local_host((*self.library.variables, ("OXINB_PLUGIN", self.library.path)))
        _load_plugin(host, self)
        return host

    def choose_adapter(self, host: Host, device_id: int | None) -> Adapter:
        adapters = [Adapter(**fields) for fields in _load_plugin(host, self)["adapters"]]
        if device_id is not None and device_id >= len(adapters):
            choices = listing(f"'{self.name}:{adapter.device_id}' ({adapter.name})" for adapter in adapters)
            raise ProviderAbsent(f"There is no adapter {device_id}; these are available: {choices}.")
        ranked = sorted(adapters, key=lambda adapter: adapter.software) if device_id is None else [adapters[device_id]]
        if usable := next((adapter for adapter in ranked if not self._why_unusable(host, adapter)), None):
            return usable
        raise ProviderAbsent(" ".join(dict.fromkeys(self._why_unusable(host, adapter) for adapter in ranked)))

    def devices(self) -> list[DeviceRow]:
        host = self.find_host()
        adapters = [Adapter(**fields) for fields in _load_plugin(host, self)["adapters"]]
        return [
            DeviceRow(
                self.name if len(adapters) == 1 else f"{self.name}:{adapter.device_id}",
                adapter.name,
                adapter.driver,
                usable=not (why_not := self._why_unusable(host, adapter)),
                why_not=why_not,
                software=adapter.software,
                runtime=host.facts["runtime"],
                library=self.describe(host),
            )
            for adapter in adapters
        ]

    def describe(self, host: Host) -> str:
        return f"{self.title} plug-in {self.version(host)}".strip()

    def version(self, host: Host) -> str:
        return str(_load_plugin(host, self)["version"])

    def provider_setup(self, engine: Engine, graph: ModelGraph) -> dict[str, Any]:
        given = (*engine.provider.options, *engine.provider.config)
        if chosen := [key for key in given if key.rpartition(".")[2] in self.traits.choosing]:
            raise OxinbError(f"{self.title} runs on the high-performance adapter; {quoted(chosen)} would hide which.")
        assert engine.adapter and self.library
        options = {key: _option_text(value) for key, value in engine.provider.options.items()}
        for key in options.keys() & self.traits.naming:  # the runtime knows the nodes by their ids
            names = options[key].splitlines()
            options[key] = "\n".join(node_id for node_id, name in graph.file_names.items() if name in names)
        return {
            "provider": _load_plugin(engine.host, self)["provider"],
            "provider_options": options,
            "plugin": {**self._registration, "device": engine.adapter.device_id},
        }

    def needs_restart(self, raw: str) -> bool:
        """Always true: a failure can leave its memory corrupt, and the crash would come with the next model."""
        return True

    @property
    def _repair_hint(self) -> str:
        is_added = self.name in ADDONS and self.library and self.library.package
        return f" 'oxinb setup {self.name}' repairs it." if is_added else ""

    @property
    def _registration(self) -> dict[str, Any]:
        """The arguments that register the library. Some libraries take their provider's name from them."""
        assert self.library
        return {"library": self.library.path, "name": f"{self.title}ExecutionProvider", "package": self.library.package}

    def _why_unusable(self, host: Host, adapter: Adapter) -> str:
        return why_unusable(Engine(host, Provider(self.name), adapter, self))


def verify_webgpu(folder: Path) -> str:
    """Check the values that a new set-up of WebGPU computes. Return the adapter's name, or raise."""
    execution = PluginExecution(WEBGPU, webgpu_in(folder))
    host = execution.find_host()
    try:
        return execution.choose_adapter(host, None).name
    finally:
        host.stop()


def _option_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


@cache
def _load_plugin(host: Host, execution: PluginExecution) -> dict[str, Any]:
    """Load the library in its worker, and return its provider's name, its version and its adapters."""
    try:
        found: dict[str, Any] = host.call("plugin", "loading the provider", **execution._registration)
    except (RuntimeFailure, WorkerLost) as error:
        if isinstance(error, WorkerLost) and error.ending is not Ending.CRASHED:
            raise
        host.stop()
        raise ProviderAbsent(f"{execution.title} cannot be loaded. {error}{execution._repair_hint}") from error
    if not found["adapters"]:
        host.stop()
        raise ProviderAbsent(f"{execution.title} finds no device here. {execution.traits.no_adapter}")
    if (own := short_name(found["provider"])) != execution.name:
        host.stop()
        raise OxinbError(f"That library's provider is named '{own}', not '{execution.name}'.")
    return found
