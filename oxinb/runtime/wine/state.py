"""The record of how far a set-up has come."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from oxinb.paths import atomic_write, cache_dir
from oxinb.runtime.wine import recipe


def setup_dir() -> Path:
    return (cache_dir() / "wine").absolute()


@dataclass
class State:
    finished: dict[str, str] = field(default_factory=dict)  # step -> the fingerprint it was built from
    versions: dict[str, str] = field(default_factory=dict)
    verified_on: str | None = None  # the adapter that passed the value check

    @property
    def ready(self) -> bool:
        """Whether it is verified, and all of it is as the recipe says."""
        return self.verified_on is not None and self.finished == recipe.fingerprints()

    @property
    def usable(self) -> bool:
        """Likewise, but its bridge may be that of another release, which runs models all the same."""
        current = recipe.fingerprints() | {"bridge": self.finished.get("bridge")}
        return self.verified_on is not None and self.finished == current

    @classmethod
    def read(cls, folder: Path) -> "State":
        """Read the record. One that is missing or damaged means that nothing is done."""
        try:
            return cls(**json.loads((folder / "state.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()

    def write(self, folder: Path) -> None:
        with atomic_write(folder / "state.json") as partial:
            partial.write_text(json.dumps(asdict(self), indent=2))
