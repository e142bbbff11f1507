"""Runs DirectML: where it is, which adapters work, its options and its failures."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from oxinb.backends.directml import failures
from oxinb.backends.directml.probes import adapter_types, prove
from oxinb.errors import OxinbError
from oxinb.runtime.engine import Adapter, DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import Ending, ProviderAbsent, RuntimeFailure, WorkerLost, explain, is_over_ceiling, retried
from oxinb.runtime.host import COMMAND_VARIABLE, Host, directml_host, host_for, time_limit
from oxinb.runtime.providers import AT_RUN_TIME, DIRECTML, GRAPH_CAPTURE, Provider, short_name
from oxinb.wording import listing

_SURELY_HUNG = 60  # seconds


class DirectMLExecution(ExecutionProvider):
    title = "DirectML"
    keeps_values_on_device = True
    # It can lose an exposed tensor, and then fails: by fusing an activation, or once the tensor is a constant.
    exposed_levels = ("basic", "none")

    def find_host(self) -> Host:
        list_adapters(host := directml_host())
        return host

    def choose_adapter(self, host: Host, device_id: int | None) -> Adapter:
        adapters = list_adapters(host)
        if device_id is None:
            if default := default_adapter(host):
                return default
            raise ProviderAbsent(" ".join(dict.fromkeys(why_unusable(host, each) for each in adapters)))
        if device_id >= len(adapters):
            choices = listing(f"'{DIRECTML}:{each.device_id}' ({each.name})" for each in adapters)
            raise ProviderAbsent(f"There is no adapter {device_id}; these are available: {choices}.")
        if fault := why_unusable(host, adapters[device_id]):
            raise ProviderAbsent(fault)
        return adapters[device_id]

    def device_id(self, host: Host, adapter: Adapter) -> int:
        """Docking a laptop or resetting a driver renumbers the adapters, and changes their LUIDs too."""
        same = [each for each in list_adapters(host) if (each.name, each.memory) == (adapter.name, adapter.memory)]
        if not same:
            raise RuntimeFailure(f"{adapter.name} is no longer there. 'oxinb doctor' lists the adapters.")
        return min(same, key=lambda each: each.device_id != adapter.device_id).device_id

    def devices(self) -> list[DeviceRow]:
        host = directml_host()
        default = default_adapter(host)
        return [
            DeviceRow(
                f"{DIRECTML}:{each.device_id}",
                each.name,
                each.driver,
                usable=not (why_not := why_unusable(host, each)),
                why_not=why_not,
                software=each.software,
                default=each == default,
                through_wine=bool(host.facts["wine"]),
                runtime=host.facts["runtime"],
                types="" if why_not else ", ".join(adapter_types(host, each, self)),
            )
            for each in list_adapters(host)
        ]

    def session_config(self, provider: Provider) -> dict[str, str]:
        fusion = {False: {"ep.dml.disable_graph_fusion": "1"}, AT_RUN_TIME: {GRAPH_CAPTURE: "1"}}
        return super().session_config(provider) | fusion.get(provider.fusion or False, {})

    def explain(self, raw: str, node_names: Mapping[str, str] | None = None) -> str:
        return explain(raw, node_names, failures.meaning(raw))

    def needs_restart(self, raw: str) -> bool:
        return failures.taints_process(raw)


EXECUTION = DirectMLExecution()


def verify_directml(command: Sequence[str]) -> str:
    """The value check for a new set-up: returns the adapter's name, or raises."""
    host = host_for(command)
    try:
        return EXECUTION.choose_adapter(host, None).name
    finally:
        host.stop()
        why_unusable.cache_clear()


def default_adapter(host: Host) -> Adapter | None:
    """The high-performance one, if it works. Those after the first that works are not tried."""
    ranked = sorted(list_adapters(host), key=lambda each: (each.software, not each.high_performance, -each.memory))
    return next((each for each in ranked if not why_unusable(host, each)), None)


def list_adapters(host: Host) -> list[Adapter]:
    with host.reserved():
        return _listed(host, host.generation)


@lru_cache(8)
def _listed(host: Host, _generation: int) -> list[Adapter]:
    if DIRECTML not in map(short_name, host.facts["providers"]):
        raise ProviderAbsent(why_absent(host))
    try:
        found = [Adapter(**each) for each in host.call("adapters", "listing adapters")]
    except OxinbError as error:
        cause = EXECUTION.explain(error.raw) if isinstance(error, RuntimeFailure) else error
        raise ProviderAbsent(f"The display adapters could not be listed. {cause}") from error
    if not found:
        raise ProviderAbsent("Windows reports no display adapter. Install the GPU's driver.")
    return found


@cache
def why_unusable(host: Host, adapter: Adapter) -> str:
    if adapter.software and not host.facts["wine"]:
        return f"{adapter.name} is Windows' software adapter, which ONNX Runtime refuses."
    try:
        retried(lambda: prove(Engine(host, Provider(DIRECTML), adapter, EXECUTION)))
        retried(lambda: adapter_types(host, adapter, EXECUTION))
    except WorkerLost as lost:
        # A tight limit, or a worker that cannot be reached, says nothing lasting about the adapter.
        if is_over_ceiling(lost) or (lost.ending is Ending.TIMED_OUT and time_limit() < _SURELY_HUNG):
            raise
        host.call("describe")
        return f"A small test model {lost.ending} on {adapter.name}. Update the driver. {lost}"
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
