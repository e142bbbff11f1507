"""What `advise` minimises: the time of a call, or memory."""

import math
from enum import StrEnum

from oxinb.advice.trial import Trial


class Goal(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"

    def cost(self, trial: Trial) -> float:
        """Return what the goal minimises.

        That is milliseconds; or megabytes, of a real GPU if measured, else of the file.
        """
        if self is Goal.SPEED:
            return trial.ms
        return trial.file_mb if math.isnan(gpu_mb(trial)) else gpu_mb(trial)


def gpu_mb(trial: Trial) -> float:
    """The trial's peak GPU memory; NaN unless it was timed, so that a software adapter's figure never ranks."""
    return trial.start_up.usage.gpu_mb if trial.timing else math.nan
