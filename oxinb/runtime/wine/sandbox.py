"""Runs programs in the set-up's Debian tree, with bubblewrap.

As a script, `sandbox.py FOLDER ARGUMENT...` becomes the Windows Python. It imports nothing from oxinb.
"""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

WINE_DIR = "/usr/lib/x86_64-linux-gnu/wine"
_ENVIRONMENT = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PATH": f"/usr/bin:{WINE_DIR}",
    "USER": "oxinb",
    "VKD3D_DEBUG": "err",
    "WINEDEBUG": "-all",
    # With no display, explorer.exe can start copies of itself without end.
    "WINEDLLOVERRIDES": "explorer.exe,mscoree,mshtml,winedbg.exe,winemenubuilder.exe=d",
    "WINELOADER": f"{WINE_DIR}/wine",
    "WINEPREFIX": "/prefix",
    "WINESERVER": f"{WINE_DIR}/wineserver",
    "XDG_RUNTIME_DIR": "/tmp",
}
_INHERITED = ("LP_", "MESA_", "VK_", "VKD3D_", "WINEDEBUG")


def bubblewrap(folder: Path, *, writable: bool = False, **variables: str) -> list[str]:
    """Return the start of a command that sees the Debian tree as `/`, and none of the user's files."""
    inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    command = [str(folder / "sandbox/bin/bwrap"), "--clearenv"]
    # In a PID namespace of its own, wineserver cannot outlive the program that it serves.
    command += ["--unshare-pid", "--die-with-parent"]
    command += ["--bind" if writable else "--ro-bind", str(folder / "debian"), "/"]
    command += ["--proc", "/proc", "--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp", "--chdir", "/tmp"]
    command += ["--dev", "/dev", "--dev-bind-try", "/dev/dri", "/dev/dri"]
    for name, value in (_ENVIRONMENT | inherited | variables).items():
        command += ["--setenv", name, value]
    return command


def _lock(directory: Path, *, wait: bool = True) -> int:
    if sys.platform == "win32":  # for the type check there
        raise NotImplementedError
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def in_use(scratch: Path) -> bool:
    """Tell whether the worker that owns this scratch folder still runs."""
    try:
        os.close(_lock(scratch, wait=False))
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def claim_scratch(parent: Path) -> tuple[Path, int]:
    """Make a scratch folder, and delete abandoned ones. It is in use while the descriptor is open."""
    parent.mkdir(exist_ok=True)
    turn = _lock(parent)  # or another worker could take the new folder for an abandoned one
    try:
        for other in parent.iterdir():
            if not in_use(other):
                shutil.rmtree(other, ignore_errors=True)
        scratch = Path(tempfile.mkdtemp(dir=parent))
        return scratch, _lock(scratch)
    finally:
        os.close(turn)


def _delete_when_released(scratch: Path) -> None:
    if sys.platform == "win32":  # for the type check there
        raise NotImplementedError
    # Workers end by being killed with their descendants, so the cleaner must not be one of those.
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            os.close(_lock(scratch))
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os._exit(0)


def _become_windows_python(folder: Path, arguments: list[str]) -> None:
    scratch, claim = claim_scratch(folder / "scratch")
    _delete_when_released(scratch)
    # Each worker has its own wineserver, which rewrites the registry: give it a copy.
    shutil.copytree(folder / "prefix", scratch / "prefix", symlinks=True, ignore=shutil.ignore_patterns("drive_c"))
    command = bubblewrap(
        folder,
        WINEPREFIX="/tmp/prefix",
        # numpy needs Microsoft's C runtime. wineboot would only start services that nothing uses.
        WINEDLLOVERRIDES=f"ucrtbase=n,b;wineboot.exe,{_ENVIRONMENT['WINEDLLOVERRIDES']}",
    )
    command += ["--bind", str(scratch), "/tmp", "--sync-fd", str(claim)]
    command += ["--ro-bind", str(folder / "prefix/drive_c"), "/tmp/prefix/drive_c"]
    command += ["--bind", str(folder / "python"), "/python"]  # writable, for its bytecode cache
    if packages := os.environ.get("OXINB_PACKAGES"):
        command += ["--ro-bind", packages, "/tmp/packages", "--setenv", "PYTHONPATH", "Z:/tmp/packages"]
    os.set_inheritable(claim, True)
    os.execv(command[0], [*command, "wine", "/python/python.exe", *arguments])


if __name__ == "__main__":
    _become_windows_python(Path(sys.argv[1]), sys.argv[2:])
