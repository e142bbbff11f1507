"""How to start the Windows Python. Cheap to import, on every system."""

import sys
from collections.abc import Sequence
from pathlib import Path

from oxinb.runtime.wine.state import State, setup_dir

PACKAGES_VARIABLE = "OXINB_PACKAGES"  # a folder that sandbox.py puts before the Python's own packages


def python_command() -> list[str] | None:
    """Return the command prefix of the Windows Python, or None without a usable, verified set-up."""
    folder = setup_dir()
    if sys.platform != "linux" or not State.read(folder).usable:
        return None
    return unverified_command(folder)


def is_wine(command: Sequence[str]) -> bool:
    return list(command[:-1]) == unverified_command(Path())[:-1]


def installed_versions() -> dict[str, str]:
    """Return the versions of wine, vkd3d and mesa; empty unless the set-up is usable."""
    state = State.read(setup_dir())
    return state.versions if state.usable else {}


def unverified_command(folder: Path) -> list[str]:
    # -I -S: the script needs only the standard library, and starts sooner without site-packages.
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox.py")), str(folder)]
