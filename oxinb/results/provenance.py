"""Where and how a result came about."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata

import psutil

from oxinb.runtime.engine import Adapter, Engine


@dataclass(frozen=True)
class Provenance:
    """`adapters` are those that really did the work. `recorded` is true for a result read from a file."""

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
            **{key: host.facts[key] for key in ("runtime", "python", "system", "processor", "wine")},
        )

    @property
    def software_adapter(self) -> bool:
        return any(adapter.software for adapter in self.adapters)

    def __str__(self) -> str:
        parts = [
            f"{'recorded' if self.recorded else 'live'} {self.created}",
            *(f"{each.name}, driver {each.driver}" for each in self.adapters),
            "software adapter" if self.software_adapter else "",
            f"through Wine {self.wine}" if self.wine else self.system,
            self.processor,
            "power unknown" if self.power == "unknown" else f"on {self.power}",
            f"ONNX Runtime {self.runtime}",
            f"oxinb {self.oxinb}",
        ]
        return " · ".join(filter(None, parts))
