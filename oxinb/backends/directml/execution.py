"""Runs DirectML: where it is, which adapters work, its options and its failures."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from oxinb.backends.directml import failures
from oxinb.backends.directml.probes import adapter_types
from oxinb.backends.proof import why_unusable
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.one_buffer import shared_cache
from oxinb.runtime.engine import Adapter, DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import ProviderAbsent, RuntimeFailure, explain
from oxinb.runtime.host import (
    COMMAND_VARIABLE,
    WINDOWSML_VARIABLE,
    WINDOWSML_WHEEL,
    Host,
    directml_host,
    host_for,
    windowsml_host,
    windowsml_host_in,
)
from oxinb.runtime.providers import AT_RUN_TIME, DEFAULT, DIRECTML, GRAPH_CAPTURE, WINDOWSML, Provider, short_name
from oxinb.wording import listing


@dataclass(eq=False)
class DirectMLExecution(ExecutionProvider):
    runtime: str = DEFAULT

    keeps_values_on_device = True
    # It can lose an exposed tensor, and then fails: by fusing an activation, or once the tensor is a constant.
    exposed_levels = ("basic", "none")

    @property
    def title(self) -> str:
        return "DirectML"

    def find_host(self) -> Host:
        host = directml_host() if self.runtime == DEFAULT else windowsml_host()
        if self.runtime == WINDOWSML and not host.is_windowsml:
            remedy = "Run 'oxinb setup windowsml'."
            remedy = remedy if host.variables else f"Install it in the Python of {WINDOWSML_VARIABLE}."
            raise ProviderAbsent(_mixed_wheels_warning(host) or f"That Python has no {WINDOWSML_WHEEL}. {remedy}")
        list_adapters(host)
        return host

    def choose_adapter(self, host: Host, device_id: int | None) -> Adapter:
        adapters = list_adapters(host)
        if device_id is None:
            if default := default_adapter(host):
                return default
            raise ProviderAbsent(" ".join(dict.fromkeys(_why_unusable(host, adapter) for adapter in adapters)))
        if device_id >= len(adapters):
            choices = listing(f"'{DIRECTML}:{adapter.device_id}' ({adapter.name})" for adapter in adapters)
            raise ProviderAbsent(f"There is no adapter {device_id}; these are available: {choices}.")
        if fault := _why_unusable(host, adapters[device_id]):
            raise ProviderAbsent(fault)
        return adapters[device_id]

    def device_id(self, host: Host, adapter: Adapter) -> int:
        """Find the adapter's present number, by its name and memory.

        Docking a laptop or resetting a driver renumbers the adapters, and changes their LUIDs too.
        """
        same = [
            listed for listed in list_adapters(host) if (listed.name, listed.memory) == (adapter.name, adapter.memory)
        ]
        if not same:
            raise RuntimeFailure(f"{adapter.name} is no longer there. 'oxinb doctor' lists the adapters.")
        return min(same, key=lambda listed: listed.device_id != adapter.device_id).device_id

    def probe(self, engine: Engine) -> None:
        assert engine.adapter
        adapter_types(engine.host, engine.adapter, EXECUTION)

    def describe(self, host: Host) -> str:
        return f"DirectML.dll {host.facts['directml'] or 'of Windows'}"

    def provider_setup(self, engine: Engine, graph: ModelGraph) -> dict[str, Any]:
        setup = super().provider_setup(engine, graph)
        if shared := shared_cache(graph):
            setup["one_buffer"] = {"pairs": shared.pairs, "total": shared.total, "copier": shared.copier(graph)}
        return setup

    def devices(self) -> list[DeviceRow]:
        host, is_usual = self.find_host(), self.runtime == DEFAULT
        default = default_adapter(host)
        return [
            DeviceRow(
                Provider(f"{DIRECTML}:{adapter.device_id}", runtime=self.runtime)._address,
                adapter.name,
                adapter.driver,
                usable=not (why_not := _why_unusable(host, adapter)),
                why_not=why_not,
                software=adapter.software,
                default=is_usual and adapter == default,
                through_wine=bool(host.facts["wine"]),
                runtime=host.facts["runtime"],
                types="" if why_not else ", ".join(adapter_types(host, adapter, EXECUTION)),
                library=self.describe(host) + (" of Windows ML" if host.is_windowsml else ""),
                warning=_mixed_wheels_warning(host),
            )
            for adapter in list_adapters(host)
        ]

    def session_config(self, provider: Provider) -> dict[str, str]:
        fusion = {False: {"ep.dml.disable_graph_fusion": "1"}, AT_RUN_TIME: {GRAPH_CAPTURE: "1"}}
        return super().session_config(provider) | fusion.get(provider._fusion or False, {})

    def explain(self, raw: str, node_names: Mapping[str, str] | None = None) -> str:
        return explain(raw, node_names, failures.meaning(raw))

    def needs_restart(self, raw: str) -> bool:
        return failures.taints_process(raw)


EXECUTION, IN_WINDOWSML = DirectMLExecution(), DirectMLExecution(WINDOWSML)


def verify_directml(command: Sequence[str]) -> str:
    """Check the values that a new set-up of DirectML computes. Return the adapter's name, or raise."""
    return _verify(host_for(command))


def verify_windowsml(folder: Path) -> str:
    """Check a new set-up of Windows ML's runtime in the same way."""
    return _verify(windowsml_host_in(folder))


def _verify(host: Host) -> str:
    try:
        return EXECUTION.choose_adapter(host, None).name
    finally:
        host.stop()
        why_unusable.cache_clear()


def default_adapter(host: Host) -> Adapter | None:
    """Find the best adapter that works: the high-performance one first, and software last. The rest are not tried."""
    ranked = sorted(
        list_adapters(host), key=lambda adapter: (adapter.software, not adapter.high_performance, -adapter.memory)
    )
    return next((adapter for adapter in ranked if not _why_unusable(host, adapter)), None)


def list_adapters(host: Host) -> list[Adapter]:
    with host.reserved():
        return _list_adapters(host, host.generation)


@lru_cache(8)
def _list_adapters(host: Host, _generation: int) -> list[Adapter]:
    if DIRECTML not in map(short_name, host.facts["providers"]):
        raise ProviderAbsent(why_absent(host))
    try:
        found = [Adapter(**fields) for fields in host.call("adapters", "listing adapters")]
    except OxinbError as error:
        cause = EXECUTION.explain(error.raw) if isinstance(error, RuntimeFailure) else error
        raise ProviderAbsent(f"The display adapters could not be listed. {cause}") from error
    if not found:
        raise ProviderAbsent("Windows reports no display adapter. Install the GPU's driver.")
    return found


def _why_unusable(host: Host, adapter: Adapter) -> str:
    if adapter.software and not host.facts["wine"]:
        return f"{adapter.name} is Windows' software adapter, which ONNX Runtime refuses."
    return why_unusable(Engine(host, Provider(DIRECTML), adapter, EXECUTION))


def _mixed_wheels_warning(host: Host) -> str:
    """Say what to do if several wheels of the runtime are installed over each other. Empty if they are not."""
    if len(wheels := host.facts["packages"]) < 2:
        return ""
    own = WINDOWSML_WHEEL if WINDOWSML_WHEEL in wheels and not host.is_local else "onnxruntime-directml==1.24.4"
    apart = " 'oxinb setup windowsml' keeps that wheel apart." if WINDOWSML_WHEEL in wheels and host.is_local else ""
    return (
        f"{listing(wheels)} were installed over each other, so the runtime's files are a mix. "
        f"In that Python, run 'pip uninstall -y {' '.join(wheels)}', then 'pip install {own}'.{apart}"
    )


def why_absent(host: Host) -> str:
    if {"onnxruntime-directml", WINDOWSML_WHEEL} & set(host.facts["packages"]) and _mixed_wheels_warning(host):
        return _mixed_wheels_warning(host)
    if not host.is_local:
        return f"The Python in {COMMAND_VARIABLE} has no DirectML. Install onnxruntime-directml there."
    if sys.platform == "win32":
        return "This Python has no DirectML. Replace its onnxruntime with onnxruntime-directml."
    wine = "Run 'oxinb setup wine', or set" if sys.platform == "linux" else "Set"
    return f"DirectML needs Windows. {wine} {COMMAND_VARIABLE} to a command that starts a Windows Python."
