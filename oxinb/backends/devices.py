"""Which providers and adapters can be used here, and why the others cannot."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd

from oxinb.backends.directml.probes import adapter_types, prove
from oxinb.errors import OxinbError
from oxinb.runtime.engine import Adapter, Engine
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.host import COMMAND_VARIABLE, Host, directml_host, host_for, local_host
from oxinb.runtime.providers import CPU, DIRECTML, Provider, short_name
from oxinb.wording import listing, quoted


class DirectMLAbsent(OxinbError):
    """There is no usable DirectML adapter; the message says why."""


@dataclass
class _Row:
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


def devices() -> pd.DataFrame:
    """A row for the CPU and for each adapter, in `device_id` order.

    Columns: provider, adapter, driver, usable, why_not, software, default, through_wine, runtime, types.
    An adapter is usable once a small model has given the right values on it. `types` lists what it
    supports beyond float32 and 32-bit integers.
    """
    local = local_host().facts
    rows = [_Row(CPU, local["processor"], usable=True, runtime=local["runtime"])]
    try:
        host = directml_host()
        default = _usable_adapters(host)[:1]
        for each in _adapters(host):
            fault = _fault(host, each)
            row = _Row(f"{DIRECTML}:{each.device_id}", each.name, each.driver, not fault, fault, each.software)
            row.default, row.through_wine, row.runtime = (
                each in default,
                bool(host.facts["wine"]),
                host.facts["runtime"],
            )
            row.types = "" if fault else ", ".join(adapter_types(host, each))
            rows.append(row)
    except (DirectMLAbsent, WorkerLost) as absent:
        rows.append(_Row(DIRECTML, why_not=str(absent)))
    return pd.DataFrame(rows)


def engines_for(providers: Sequence[Provider]) -> list[Engine]:
    """Bind the providers to one worker, so that they share a runtime build. DirectML falls back if absent."""
    host, adapters, absent = local_host(), [], ""
    if any(provider._kind == DIRECTML for provider in providers):
        try:
            adapters, host = _adapters(directml_host()), directml_host()
        except (DirectMLAbsent, WorkerLost) as error:
            absent = str(error)
    engines = []
    for provider in providers:
        engine = Engine(host, provider)
        if provider._kind != DIRECTML:
            available = [short_name(name) for name in host.facts["providers"]]
            if provider._kind not in available:
                choices = quoted(dict.fromkeys([CPU, DIRECTML, *available]))
                raise OxinbError(f"You asked for the provider '{provider.name}'; these are available: {choices}.")
        elif not adapters:
            engine = engine.on_cpu(absent)
        else:
            try:
                engine = Engine(host, provider, _choose_adapter(host, provider._device_id))
            except DirectMLAbsent as error:
                engine = engine.on_cpu(str(error))
        engines.append(engine)
    return engines


def verify_directml(command: Sequence[str]) -> str:
    """The value check for a new set-up: returns the adapter's name, or raises."""
    host = host_for(command)
    try:
        return _choose_adapter(host, None).name
    finally:
        host.stop()
        _adapters.cache_clear()
        _fault.cache_clear()


def _choose_adapter(host: Host, device_id: int | None) -> Adapter:
    adapters = _adapters(host)
    if device_id is None:
        if usable := _usable_adapters(host):
            return usable[0]
        raise DirectMLAbsent(" ".join(dict.fromkeys(_fault(host, each) for each in adapters)))
    if device_id >= len(adapters):
        choices = listing(f"'{DIRECTML}:{each.device_id}' ({each.name})" for each in adapters)
        raise DirectMLAbsent(f"There is no adapter {device_id}; these are available: {choices}.")
    if fault := _fault(host, adapters[device_id]):
        raise DirectMLAbsent(fault)
    return adapters[device_id]


def _usable_adapters(host: Host) -> list[Adapter]:
    """The high-performance adapter first."""
    usable = [each for each in _adapters(host) if not _fault(host, each)]
    return sorted(usable, key=lambda each: (each.software, not each.high_performance, -each.memory))


@cache
def _adapters(host: Host) -> list[Adapter]:
    if DIRECTML not in map(short_name, host.facts["providers"]):
        raise DirectMLAbsent(why_absent(host))
    try:
        found = [Adapter(**each) for each in host.call("adapters", "listing adapters")]
    except OxinbError as error:
        raise DirectMLAbsent(f"The display adapters could not be listed. {error}") from error
    if not found:
        raise DirectMLAbsent("Windows reports no display adapter. Install the GPU's driver.")
    return found


@cache
def _fault(host: Host, adapter: Adapter) -> str:
    if adapter.software and not host.facts["wine"]:
        return f"{adapter.name} is Windows' software adapter, which ONNX Runtime refuses."
    try:
        prove(host, adapter)
    except WorkerLost:
        raise  # says nothing lasting about the adapter, so it is not remembered
    except OxinbError as error:
        return str(error)
    return ""


def why_absent(host: Host) -> str:
    packages = {name.lower().replace("_", "-") for name in host.facts["packages"]}
    if "onnxruntime-directml" in packages:
        others = " ".join(sorted(packages & {"onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"}))
        return (
            "Another onnxruntime package was installed over onnxruntime-directml and replaced its files. "
            f"Run 'pip uninstall -y {others}', then 'pip install onnxruntime-directml==1.24.4'."
        )
    if not host.is_local:
        return f"The Python in {COMMAND_VARIABLE} has no DirectML. Install onnxruntime-directml there."
    if sys.platform == "win32":
        return "This Python has no DirectML. Replace its onnxruntime with onnxruntime-directml."
    wine = "Run 'oxinb setup wine', or set" if sys.platform == "linux" else "Set"
    return f"DirectML needs Windows. {wine} {COMMAND_VARIABLE} to a command that starts a Windows Python."
