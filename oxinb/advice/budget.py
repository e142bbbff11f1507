"""How long `advise` may go on, and what it had to leave."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from oxinb.activity import OutOfTime, until

_GRACE_SECONDS = 15  # for a check that has begun


@dataclass
class Budget:
    """Nothing new is started after `seconds`. `untried` names the work that was not finished."""

    seconds: float
    interrupted: bool = False
    untried: list[str] = field(default_factory=list)
    _start: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return 0 if self.interrupted else max(self._start + self.seconds - time.monotonic(), 0)

    @property
    def share_spent(self) -> float:
        return 1 - self.left / self.seconds if self.seconds else 1

    def stop_if_spent(self) -> None:
        """For work that runs under `spend`, before each piece of it."""
        if not self.left:
            raise OutOfTime

    def spend(self, name: str, work: Callable[[], object]) -> None:
        try:
            with until(self._start + self.seconds + _GRACE_SECONDS):
                work()
        except (OutOfTime, KeyboardInterrupt) as stop:
            self.interrupted |= isinstance(stop, KeyboardInterrupt)
            self.untried += [name] * (name not in self.untried)
