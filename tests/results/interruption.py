"""Stops a save at one of its file operations. It forks, so it is for a process of its own."""

import os
import sys


def is_interrupted(save, target, stop_at, how, events=("os.rename",)):
    """Whether the save reached its `stop_at`th write or audit event. There `how` is a "kill" or an "error"."""
    if not os.fork():
        seen = []

        def hook(event, arguments):
            if event in events or (event == "open" and "w" in str(arguments[1])):
                seen.append(event)
                if len(seen) == stop_at:
                    if how == "kill":
                        os.kill(os.getpid(), 9)
                    raise OSError(28, "No space left on device")

        sys.addaudithook(hook)
        try:
            save(target)
        finally:
            os._exit(int(len(seen) >= stop_at))
    return bool(os.wait()[1])
