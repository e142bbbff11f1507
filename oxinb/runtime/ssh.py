"""What differs when the worker's command is ssh."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

# Nobody could answer a prompt, and a link that has gone silent must be noticed.
_OPTIONS = {"BatchMode": "yes", "ConnectTimeout": "20", "ServerAliveInterval": "15"}
_OWN_FAILURE = 255
_WITH_A_VALUE = re.compile(r"-[^BbcDEeFIiJLlmOoPpQRSWw]*[BbcDEeFIiJLlmOoPpQRSWw]")
_PATH = re.compile(r"""(~/|(?=[A-Z]:|[/\\%]))([^"|;=]*[/\\][^ "|;]+)""", re.IGNORECASE)
# Signs that a word with spaces is a command line, or is escaped already.
_NOT_ONE_PATH = re.compile(r"""^\S*(bin/[^/ ]+|\.(exe|bat|cmd|sh)) |[\\^] | ([A-Z]:|[/~'&]\S|-\S|&&)""", re.IGNORECASE)


def unattended(command: Sequence[str]) -> list[str]:
    """The command, with the options that it does not set itself, and quotes round a remote path with spaces."""
    if not _is_ssh(command):
        return list(command)
    given, start = " ".join(command).lower(), _remote_start(command)
    added = [f"-o{name}={value}" for name, value in _OPTIONS.items() if name.lower() not in given]
    return [command[0], *added, *command[1:start], *map(_quoted, command[start:])]


def _remote_start(command: Sequence[str]) -> int:
    at, after_host = 1, False
    while at < len(command) and (command[at].startswith("-") or not after_host):
        after_host |= not command[at].startswith("-")
        at += 2 if _WITH_A_VALUE.fullmatch(command[at]) else 1
    return at


def _quoted(word: str) -> str:
    """ssh joins the words, and the other side's shell splits them again. Both cmd.exe and sh take double quotes."""
    found = _PATH.fullmatch(word) if " " in word and not _NOT_ONE_PATH.search(word) else None
    return f'{found[1]}"{found[2]}"' if found else word


def remedy(command: Sequence[str], exit_code: int | None) -> str:
    if not _is_ssh(command) or exit_code != _OWN_FAILURE:
        return ""
    return " Check in a terminal that ssh connects without asking for a password or about the host's key."


def _is_ssh(command: Sequence[str]) -> bool:
    return PureWindowsPath(command[0]).stem.lower() == "ssh"
