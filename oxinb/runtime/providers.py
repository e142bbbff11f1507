"""What to run a model on, and with which options."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Final, Literal

from oxinb.arguments import whole_number
from oxinb.errors import OxinbError
from oxinb.paths import PathLike, user_path
from oxinb.wording import quoted

CPU, DIRECTML, WEBGPU = "cpu", "directml", "webgpu"
DEFAULT, WINDOWSML = RUNTIMES = ("default", "windowsml")
_TITLES = {DIRECTML: "DirectML", WEBGPU: "WebGPU", "openvino": "OpenVINO", "qnn": "QNN", "cuda": "CUDA"}
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
AT_RUN_TIME: Final = "runtime"
GRAPH_CAPTURE = "ep.dml.enable_graph_capture"
MOST_POSITIONS = 2**20
_CHOOSE_THE_ADAPTER = ("device_id", "performance_preference", "device_filter")


def short_name(runtime_name: str) -> str:
    """`DmlExecutionProvider` is `directml`, `CUDAExecutionProvider` is `cuda`."""
    name = runtime_name.strip().lower().removesuffix("executionprovider")
    return DIRECTML if name == "dml" else name


def title_of(kind: str) -> str:
    return _TITLES.get(kind, kind)


def in_runtime(title: str, runtime: str) -> str:
    """The default runtime goes without saying."""
    return title + " in Windows ML" * (runtime == WINDOWSML)


@dataclass(frozen=True)
class Provider:
    """A provider with options. `name` is "cpu", "directml", "directml:1", "webgpu" or another that is installed.

    label: its name in tables and charts; by default made from the name and the options.
    fusion: False turns DirectML's graph fusion off. "runtime" fuses a dynamic model too, anew for each change of shape.
    threads: CPU threads per operator; by default the runtime decides.
    optimization: "none", "basic", "extended" or "all".
    pin: declare the inputs with the shapes that are fed, so that the runtime can fold and fuse.
    max_length: a language model generates with fixed shapes, and a cache of this many positions: prompt and answer.
        With `pin` alone, the cache is as long as the generation needs.
    target: run another backend's routing: that target's partitions on DirectML, the rest on the CPU.
    config: further session configuration entries of ONNX Runtime.
    options: the provider's own options, such as {"disable_metacommands": True}.
    runtime: "windowsml" runs DirectML or the CPU in Windows ML's runtime. So does the name "directml@windowsml".
    library: the file of a plug-in provider that is not installed as a package.
    """

    name: str
    _: KW_ONLY
    label: str = ""
    fusion: bool | Literal["runtime"] = True
    threads: int | None = None
    optimization: str = "all"
    pin: bool = False
    max_length: int | None = None
    target: PathLike | None = None
    config: Mapping[str, str] = field(default_factory=dict, hash=False)
    options: Mapping[str, str | int | float | bool] = field(default_factory=dict, hash=False)
    runtime: str = DEFAULT
    library: PathLike | None = None

    def __post_init__(self) -> None:
        if isinstance(self.name, str) and "@" in self.name and self.runtime == DEFAULT:
            name, _, runtime = self.name.partition("@")
            object.__setattr__(self, "name", name)
            object.__setattr__(self, "runtime", runtime.strip().lower())
        if not isinstance(self.name, str) or not re.fullmatch(r"\s*\w+(:\d{1,4})?\s*", self.name):
            raise OxinbError(f"A provider is named like 'cpu', 'directml' or 'directml:1', not {self.name!r}.")
        if self.runtime not in RUNTIMES:
            raise OxinbError(f"runtime is one of {quoted(RUNTIMES)}, not {self.runtime!r}.")
        if self.runtime != DEFAULT and self._kind not in (CPU, DIRECTML):
            raise OxinbError(f"runtime='{self.runtime}' goes with DirectML or the CPU, not with '{self.name}'.")
        if self.library is not None and (
            self._kind in (CPU, DIRECTML) or not isinstance(self.library, str | os.PathLike)
        ):
            raise OxinbError(f"library is the path of a plug-in provider; not {self.library!r} on '{self.name}'.")
        if self.target is not None and (self._kind != DIRECTML or not isinstance(self.target, str | os.PathLike)):
            raise OxinbError(
                f"target is a name or a path, and goes with DirectML; not {self.target!r} on '{self.name}'."
            )
        if self.target == DIRECTML:  # the real provider's own routing
            object.__setattr__(self, "target", None)
        if self.optimization not in LEVELS:
            raise OxinbError(f"optimization is one of {quoted(LEVELS)}, not {self.optimization!r}.")
        for name, given in (("config", self.config), ("options", self.options)):
            if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
                raise OxinbError(f"{name} is a dict of settings by name, not {given!r}.")
        if str(self.config.get(GRAPH_CAPTURE)) == "1":  # a plain call cannot replay a capture, so only this is left
            object.__setattr__(self, "fusion", self.fusion and AT_RUN_TIME)
            object.__setattr__(self, "config", {key: each for key, each in self.config.items() if key != GRAPH_CAPTURE})
        if isinstance(self.fusion, str) and self.fusion != AT_RUN_TIME:
            raise OxinbError(f"fusion is True, False or 'runtime', not {self.fusion!r}.")
        if self.fusion == AT_RUN_TIME and self._kind not in (CPU, DIRECTML):
            raise OxinbError(f"fusion='runtime' is DirectML's, and does not go with '{self.name}'.")
        if chosen := [key for key in self.options if key in _CHOOSE_THE_ADAPTER]:
            raise OxinbError(f"Choose the adapter by name, such as '{self._kind}:1', not by {quoted(chosen)}.")
        if self.threads is not None:
            object.__setattr__(self, "threads", whole_number("threads", self.threads, 1024))
        if self.max_length is not None:
            object.__setattr__(self, "max_length", whole_number("max_length", self.max_length, MOST_POSITIONS))

    @property
    def _kind(self) -> str:
        return short_name(self.name.partition(":")[0])

    @property
    def _fusion(self) -> bool | Literal["runtime"]:
        """How its sessions are fused. Beside `max_length`, "runtime" is for the step alone, which is then replayed."""
        return bool(self.fusion) if self.max_length else self.fusion

    @property
    def _device_id(self) -> int | None:
        index = self.name.partition(":")[2]
        return int(index) if index else None

    @property
    def _address(self) -> str:
        """Its name, with its runtime."""
        return self.name + f"@{self.runtime}" * (self.runtime != DEFAULT)

    @property
    def _options(self) -> dict[str, str]:
        return {key: str(value) for key, value in self.options.items()}

    @property
    def _default_label(self) -> str:
        options = (
            self.runtime != DEFAULT and self.runtime,
            self.target and f"{user_path(self.target).name} routing",
            not self.fusion and "no fusion",
            self.fusion == AT_RUN_TIME and "fusion at run time",
            self.pin and "pinned",
            self.max_length and f"max_length={self.max_length}",
            self.threads and f"threads={self.threads}",
            self.optimization != "all" and f"optimization={self.optimization}",
            *(f"{key}={value}" for key, value in (*self.config.items(), *self.options.items())),
        )
        name = self._kind if self._device_id is None else f"{self._kind}:{self._device_id}"
        return f"{name} ({', '.join(str(each) for each in options if each)})" if any(options) else name


ProviderLike = str | Provider
StageProviders = Mapping[str, ProviderLike]


def labelled(providers: ProviderLike | Sequence[ProviderLike | StageProviders]) -> list[Provider]:
    """The providers as objects, each with a label of its own."""
    given = [providers] if isinstance(providers, str | Provider | Mapping) else list(providers)
    if not given:
        raise OxinbError("Name at least one provider, such as providers=('cpu', 'directml').")
    result: dict[str, Provider] = {}
    for each in given:
        if isinstance(each, Mapping):
            raise OxinbError("A provider for each stage goes with a Pipeline, and this is one model.")
        provider = each if isinstance(each, Provider) else Provider(each)
        label = base = provider.label or provider._default_label
        repeat = 1
        while label in result:
            repeat += 1
            label = f"{base} #{repeat}"
        result[label] = replace(provider, label=label)
    return list(result.values())


def stage_providers(stages: Collection[str], given: ProviderLike | StageProviders) -> dict[str, Provider]:
    """A labelled provider for each stage of a pipeline."""
    chosen = given if isinstance(given, Mapping) else dict.fromkeys(stages, given)
    if chosen.keys() != set(stages):
        raise OxinbError(f"Give a provider for each of the stages {quoted(stages)}; not for {quoted(chosen)}.")
    found = {name: labelled([chosen[name]])[0] for name in stages}
    if any(each.target for each in found.values()):
        raise OxinbError("A target's routing is for one model, not for a pipeline.")
    return found
