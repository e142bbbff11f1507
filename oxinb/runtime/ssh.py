"""What differs when the worker's command is ssh."""

from collections.abc import Sequence
from pathlib import PureWindowsPath

# Nobody could answer a prompt, and a link that has gone silent must be noticed.
_OPTIONS = {"BatchMode": "yes", "ConnectTimeout": "20", "ServerAliveInterval": "15"}
_OWN_FAILURE = 255


def unattended(command: Sequence[str]) -> list[str]:
    """The command, with the options that it does not set itself."""
    given = " ".join(command).lower()
    added = [f"-o{name}={value}" for name, value in _OPTIONS.items() if _is_ssh(command) and name.lower() not in given]
    return [command[0], *added, *command[1:]]


def remedy(command: Sequence[str], exit_code: int | None) -> str:
    if not _is_ssh(command) or exit_code != _OWN_FAILURE:
        return ""
    return " Check in a terminal that ssh connects without asking for a password or about the host's key."


def _is_ssh(command: Sequence[str]) -> bool:
    return PureWindowsPath(command[0]).stem.lower() == "ssh"
