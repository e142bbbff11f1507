"""Running the set-up's outside programs, with their output as progress and as the cause of a failure."""

import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from oxinb.errors import OxinbError

Report = Callable[[str], None]


def run(
    command: Sequence[str | Path],
    report: Report | None = None,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    seconds: float = threading.TIMEOUT_MAX,
) -> list[str]:
    """Run a program to its end and return the lines that it printed."""
    lines = []
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            process.kill()

        deadline = threading.Timer(seconds, give_up)
        deadline.start()
        try:
            for line in process.stdout or ():
                lines.append(line.rstrip())
                if report:
                    report(line.strip())
        except BaseException:
            process.kill()
            raise
        finally:
            deadline.cancel()
    if process.returncode:
        ending = "\n".join(lines[-15:])
        fate = f"ran over {seconds:g} s" if overdue.is_set() else f"exited with status {process.returncode}"
        raise OxinbError(f"{Path(command[0]).name} {fate}:\n{ending}")
    return lines


def emptied(folder: Path) -> Path:
    """Return the folder, without whatever an earlier attempt left in it."""
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder
