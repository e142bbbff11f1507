"""Where and how a result came about."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata

import psutil

from oxinb.rows import grouped
from oxinb.runtime.engine import Adapter, Engine
from oxinb.runtime.host import WINDOWSML_WHEEL
from oxinb.wording import listing


@dataclass(frozen=True)
class Runtime:
    """A build of ONNX Runtime, on the machine where it ran the `providers` with these labels.

    `library` is its DirectML.dll or its plug-in, if one of them did work.
    """

    providers: tuple[str, ...]
    wheel: str
    version: str
    library: str
    system: str
    processor: str
    wine: str | None

    @classmethod
    def of(cls, engines: Sequence[Engine]) -> "Runtime":
        facts, libraries = engines[0].host.facts, (each.execution.describe(each.host) for each in engines)
        labels = tuple(dict.fromkeys(each.provider.label or each.runs_on for each in engines))
        where = (facts[key] for key in ("system", "processor", "wine"))
        return cls(labels, facts["wheel"], facts["runtime"], max(libraries), *where)

    @property
    def name(self) -> str:
        build = "Windows ML's ONNX Runtime" if self.wheel == WINDOWSML_WHEEL else "ONNX Runtime"
        return f"{build} {self.version} with {self.library}" if self.library else f"{build} {self.version}"


@dataclass(frozen=True)
class Provenance:
    """`adapters` are those that really did the work. `recorded` is true for a result read from a file.

    `runtimes` has each runtime that took part. The fields for one runtime and machine are the first's.
    """

    created: str
    oxinb: str
    runtime: str
    python: str
    system: str
    processor: str
    power: str
    wine: str | None
    adapters: tuple[Adapter, ...]
    recorded: bool = False
    runtimes: tuple[Runtime, ...] = ()

    @classmethod
    def of(cls, engines: Iterable[Engine]) -> "Provenance":
        engines = list(engines)
        host = engines[0].host
        power = host.call("power")
        if power == "unknown" and host.is_local:
            battery = psutil.sensors_battery()
            power = "battery" if battery and battery.power_plugged is False else "mains"
        return cls(
            created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            oxinb=metadata.version("oxinb"),
            power=power,
            adapters=tuple(dict.fromkeys(engine.adapter for engine in engines if engine.adapter)),
            runtimes=tuple(map(Runtime.of, grouped(engines, lambda each: each.host).values())),
            **{key: host.facts[key] for key in ("runtime", "python", "system", "processor", "wine")},
        )

    @property
    def software_adapter(self) -> bool:
        return any(adapter.software for adapter in self.adapters)

    def _runtime_names(self) -> list[str]:
        if len(self.runtimes) < 2:
            return [each.name for each in self.runtimes] or [f"ONNX Runtime {self.runtime}"]
        return [
            f"{listing(each.providers)} in {each.name}, {_system(each)}"
            + ("" if each.processor == self.processor else f", {each.processor}")
            for each in self.runtimes
        ]

    def __str__(self) -> str:
        parts = [
            f"{'recorded' if self.recorded else 'live'} {self.created}",
            *(f"{each.name}, driver {each.driver}" for each in self.adapters),
            "software adapter" if self.software_adapter else "",
            _system(self) if len(self.runtimes) < 2 else "",
            self.processor,
            "power unknown" if self.power == "unknown" else f"on {self.power}",
            *self._runtime_names(),
            f"oxinb {self.oxinb}",
        ]
        return " · ".join(filter(None, parts))


def _system(origin: Provenance | Runtime) -> str:
    return f"through Wine {origin.wine}" if origin.wine else origin.system
