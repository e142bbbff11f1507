"""How long `advise` may go on."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

from oxinb.activity import until

_GRACE_SECONDS = 15  # for work that has begun


@dataclass
class Budget:
    """The time that a search may take. Nothing new is started after `seconds`, or after an interrupt."""

    seconds: float
    interrupted: bool = False

    def __post_init__(self) -> None:
        self._start = time.monotonic()

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return 0 if self.interrupted else max(self._start + self.seconds - time.monotonic(), 0)

    @property
    def share_spent(self) -> float:
        return 1 - self.left / self.seconds if self.seconds else 1

    def has_room_for(self, seconds: float, *, with_grace: bool) -> bool:
        return seconds <= self.left + (_GRACE_SECONDS if with_grace else 0)

    def enforced(self, *, with_grace: bool = True) -> AbstractContextManager[None]:
        """Return a context in which work raises OutOfTime once the budget, and any grace, is over."""
        return until(self._start + self.seconds + (_GRACE_SECONDS if with_grace else 0))
