"""What `advise` makes least: the time of a call, or memory."""

import math
from enum import StrEnum

from oxinb.advice.trial import Trial


class Goal(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"

    def cost(self, trial: Trial) -> float:
        """Milliseconds, or megabytes: of a real GPU where those were measured, and else of the file."""
        if self is Goal.SPEED:
            return trial.ms
        return trial.file_mb if math.isnan(gpu_mb(trial)) else gpu_mb(trial)


def gpu_mb(trial: Trial) -> float:
    """Only a real GPU is timed, so a software adapter's figure never ranks."""
    return trial.start.usage.gpu_mb if trial.timing else math.nan
