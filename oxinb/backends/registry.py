"""The back ends that oxinb has, and which of their devices can be used here."""

import os
from collections.abc import Collection, Sequence

import pandas as pd

from oxinb.backends.cpu.plain_form import plain_form_after
from oxinb.backends.directml.backend import DirectML
from oxinb.backends.directml.execution import EXECUTION, IN_WINDOWSML
from oxinb.backends.plugins.backend import Plugin
from oxinb.backends.plugins.execution import PluginExecution
from oxinb.backends.plugins.known import Library, installed
from oxinb.backends.protocol import Backend
from oxinb.backends.tables.backend import TableBackend
from oxinb.backends.tables.target import target_or_none
from oxinb.errors import OxinbError
from oxinb.paths import user_path
from oxinb.rows import table_of
from oxinb.runtime.addons.record import ADDONS
from oxinb.runtime.engine import DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import ProviderAbsent, WorkerLost
from oxinb.runtime.host import WINDOWSML_VARIABLE, Host, local_host
from oxinb.runtime.providers import (
    CPU,
    DEFAULT,
    DIRECTML,
    WEBGPU,
    WINDOWSML,
    Provider,
    ProviderLike,
    StageProviders,
    labelled,
    short_name,
)
from oxinb.runtime.session import REWRITERS
from oxinb.wording import quoted

REWRITERS.append(plain_form_after)


def devices() -> pd.DataFrame:
    """A row for the CPU and for each adapter, in `device_id` order; then those of other runtimes that are set up.

    Columns: provider, adapter, driver, usable, why_not, software, default, through_wine, runtime, types, library,
    warning.
    An adapter is usable once a small model has given the right values on it. `types` lists what it
    supports beyond float32 and 32-bit integers.
    """
    local = local_host().facts
    rows = [DeviceRow(CPU, local["processor"], usable=True, runtime=local["runtime"])]
    for provider in (Provider(DIRECTML), *other_runtimes()):
        try:
            rows += execution_for(provider).devices()
        except (ProviderAbsent, WorkerLost) as absent:
            rows.append(DeviceRow(provider._address, why_not=str(absent)))
    return table_of(DeviceRow, rows)


def other_runtimes() -> list[Provider]:
    """List the providers that are installed beside DirectML's usual runtime, whether or not they work."""
    has_windowsml = ADDONS[WINDOWSML].folder or os.environ.get(WINDOWSML_VARIABLE, "").strip()
    plugins = list(map(Provider, sorted(installed())))
    return [Provider(DIRECTML, runtime=WINDOWSML), *plugins] if has_windowsml else plugins


def execution_for(provider: Provider) -> ExecutionProvider:
    kind = provider._kind
    if kind == DIRECTML:
        return EXECUTION if provider.runtime == DEFAULT else IN_WINDOWSML
    if provider.library is not None:
        return PluginExecution(kind, Library(str(user_path(provider.library).absolute())))
    if kind != CPU and (library := installed().get(kind)):
        return PluginExecution(kind, library)
    if kind == WEBGPU and kind not in map(short_name, local_host().facts["providers"]):
        return PluginExecution(kind, None)
    return ExecutionProvider()


def backend_for(engine: Engine, adapter_types: Collection[str] | None = None) -> Backend:
    """The rules that decide where the engine's nodes go."""
    if isinstance(engine.execution, PluginExecution):
        return Plugin.of(engine, engine.execution)
    target = target_or_none(engine.provider.target)
    return TableBackend(target) if target else DirectML.of(engine, adapter_types)


def engines_for(providers: ProviderLike | Sequence[ProviderLike | StageProviders]) -> list[Engine]:
    """Label the providers, and bind each to a worker. An absent one falls back.

    The CPU shares DirectML's usual worker wherever DirectML is asked for, so that both have one runtime build.
    """
    chosen = labelled(providers)
    found = [_host_of(provider) for provider in chosen]
    usual = _host_of(Provider(DIRECTML)) if any(provider._kind == DIRECTML for provider in chosen) else None
    shared = usual if isinstance(usual, Host) else local_host()
    return [
        Engine(shared, provider).on_cpu(host) if isinstance(host, str) else _bind(host or shared, provider)
        for provider, host in zip(chosen, found, strict=True)
    ]


def _host_of(provider: Provider) -> Host | str | None:
    """Find the worker that a provider needs. Return the reason if it has none, and None if any will do."""
    try:
        return (IN_WINDOWSML if provider.runtime == WINDOWSML else execution_for(provider)).find_host()
    except (ProviderAbsent, WorkerLost) as error:
        return str(error)


def _bind(host: Host, provider: Provider) -> Engine:
    execution = execution_for(provider)
    available = dict.fromkeys([CPU, DIRECTML, WEBGPU, *installed(), *map(short_name, host.facts["providers"])])
    if provider._kind not in available and not execution.is_plugin:
        raise OxinbError(f"You asked for the provider '{provider.name}'; these are available: {quoted(available)}.")
    try:
        return Engine(host, provider, execution.choose_adapter(host, provider._device_id), execution)
    except ProviderAbsent as error:
        return Engine(host, provider).on_cpu(str(error))
