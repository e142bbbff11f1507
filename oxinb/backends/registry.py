"""The back ends that oxinb has, and which of their devices can be used here."""

from collections.abc import Collection, Sequence

import pandas as pd

from oxinb.backends.directml.backend import DirectML
from oxinb.backends.directml.execution import EXECUTION as DIRECTML_EXECUTION
from oxinb.backends.protocol import Backend
from oxinb.backends.tables.backend import TableBackend
from oxinb.backends.tables.target import target_or_none
from oxinb.errors import OxinbError
from oxinb.rows import table_of
from oxinb.runtime.engine import DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import ProviderAbsent, WorkerLost
from oxinb.runtime.host import Host, local_host
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, StageProviders, labelled, short_name
from oxinb.wording import quoted

EXECUTION_PROVIDERS: dict[str, ExecutionProvider] = {DIRECTML: DIRECTML_EXECUTION}


def devices() -> pd.DataFrame:
    """A row for the CPU and for each adapter, in `device_id` order.

    Columns: provider, adapter, driver, usable, why_not, software, default, through_wine, runtime, types.
    An adapter is usable once a small model has given the right values on it. `types` lists what it
    supports beyond float32 and 32-bit integers.
    """
    local = local_host().facts
    rows = [DeviceRow(CPU, local["processor"], usable=True, runtime=local["runtime"])]
    for name, execution in EXECUTION_PROVIDERS.items():
        try:
            rows += execution.devices()
        except (ProviderAbsent, WorkerLost) as absent:
            rows.append(DeviceRow(name, why_not=str(absent)))
    return table_of(DeviceRow, rows)


def execution_for(provider: Provider) -> ExecutionProvider:
    return EXECUTION_PROVIDERS.get(provider._kind) or ExecutionProvider()


def backend_for(engine: Engine, adapter_types: Collection[str] | None = None) -> Backend:
    """The rules that decide where the engine's nodes go."""
    target = target_or_none(engine.provider.target)
    return TableBackend(target) if target else DirectML.of(engine, adapter_types)


def engines_for(providers: ProviderLike | Sequence[ProviderLike | StageProviders]) -> list[Engine]:
    """Label the providers, and bind them to one worker so that they share a runtime build. An absent one falls back."""
    chosen = labelled(providers)
    host, absent = local_host(), {}
    for kind in {each._kind for each in chosen} & EXECUTION_PROVIDERS.keys():
        try:
            host = EXECUTION_PROVIDERS[kind].find_host() or host
        except (ProviderAbsent, WorkerLost) as error:
            absent[kind] = str(error)
    return [
        Engine(host, each).on_cpu(absent[each._kind]) if each._kind in absent else _bound(host, each) for each in chosen
    ]


def _bound(host: Host, provider: Provider) -> Engine:
    available = dict.fromkeys([CPU, *EXECUTION_PROVIDERS, *map(short_name, host.facts["providers"])])
    if provider._kind not in available:
        raise OxinbError(f"You asked for the provider '{provider.name}'; these are available: {quoted(available)}.")
    execution = execution_for(provider)
    try:
        return Engine(host, provider, execution.choose_adapter(host, provider._device_id), execution)
    except ProviderAbsent as error:
        return Engine(host, provider).on_cpu(str(error))
