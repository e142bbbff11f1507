"""Runs DirectML: where it is, which adapters work, its options and its failures."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache

from oxinb.backends.directml import failures
from oxinb.backends.directml.probes import adapter_types, prove
from oxinb.errors import OxinbError
from oxinb.runtime.engine import Adapter, DeviceRow, Engine, ExecutionProvider
from oxinb.runtime.failures import ProviderAbsent, RuntimeFailure, WorkerLost, explain
from oxinb.runtime.host import COMMAND_VARIABLE, Host, directml_host, host_for
from oxinb.runtime.providers import DIRECTML, Provider, short_name
from oxinb.wording import listing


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
            if usable := usable_adapters(host):
                return usable[0]
            raise ProviderAbsent(" ".join(dict.fromkeys(why_unusable(host, each) for each in adapters)))
        if device_id >= len(adapters):
            choices = listing(f"'{DIRECTML}:{each.device_id}' ({each.name})" for each in adapters)
            raise ProviderAbsent(f"There is no adapter {device_id}; these are available: {choices}.")
        if fault := why_unusable(host, adapters[device_id]):
            raise ProviderAbsent(fault)
        return adapters[device_id]

    def devices(self) -> list[DeviceRow]:
        host = directml_host()
        default = usable_adapters(host)[:1]
        return [
            DeviceRow(
                f"{DIRECTML}:{each.device_id}",
                each.name,
                each.driver,
                usable=not (why_not := why_unusable(host, each)),
                why_not=why_not,
                software=each.software,
                default=each in default,
                through_wine=bool(host.facts["wine"]),
                runtime=host.facts["runtime"],
                types="" if why_not else ", ".join(adapter_types(host, each, self)),
            )
            for each in list_adapters(host)
        ]

    def session_config(self, provider: Provider) -> dict[str, str]:
        return super().session_config(provider) | ({} if provider.fusion else {"ep.dml.disable_graph_fusion": "1"})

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
        list_adapters.cache_clear()
        why_unusable.cache_clear()


def usable_adapters(host: Host) -> list[Adapter]:
    """The high-performance adapter first."""
    usable = [each for each in list_adapters(host) if not why_unusable(host, each)]
    return sorted(usable, key=lambda each: (each.software, not each.high_performance, -each.memory))


@cache
def list_adapters(host: Host) -> list[Adapter]:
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
        prove(Engine(host, Provider(DIRECTML), adapter, EXECUTION))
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
