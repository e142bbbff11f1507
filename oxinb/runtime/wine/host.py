"""What the set-up needs from the system that it runs on. Nothing here changes that system."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from oxinb.errors import OxinbError
from oxinb.runtime.wine.tools import run

_ALTERNATIVE = "Or set OXINB_DIRECTML_PYTHON to a command that starts a Python with DirectML elsewhere."

# What bubblewrap does first. AppArmor may allow the namespace and still deny the mount inside it.
_NAMESPACE_PROBE = """
import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
NEWNS, NEWUSER, NEWPID, REC, SLAVE = 0x20000, 0x10000000, 0x20000000, 0x4000, 0x80000
if libc.unshare(NEWNS | NEWPID | (NEWUSER if os.getuid() else 0)) or libc.mount(0, b"/", 0, REC | SLAVE, 0):
    sys.exit(os.strerror(ctypes.get_errno()))
"""


def check() -> None:
    """Raise OxinbError, with the reason, on a system that the set-up cannot serve."""
    if platform.system() == "Windows":
        raise OxinbError("Windows runs DirectML by itself and needs no Wine. See 'oxinb doctor'.")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise OxinbError(
            f"The Wine set-up needs Linux on x86_64, and this is {platform.system()} on "
            f"{platform.machine()}. Placement can still be predicted here. {_ALTERNATIVE}"
        )
    if missing := [tool for tool in ("apt-get", "dpkg-deb", "tar") if not shutil.which(tool)]:
        raise OxinbError(
            f"The Wine set-up fetches Debian packages, and this system lacks {', '.join(missing)}. "
            f"Run it on Debian or a derivative. {_ALTERNATIVE}"
        )
    debian_keyring()
    debian_mirror()
    probe = subprocess.run([sys.executable, "-I", "-S", "-c", _NAMESPACE_PROBE], capture_output=True, text=True)
    if probe.returncode:
        raise OxinbError(
            f"Wine runs in a namespace, and this system does not allow one ({probe.stderr.strip()}). Ask "
            f"its administrator to allow user namespaces, or run outside the container. {_ALTERNATIVE}"
        )


def check_space(folder: Path, needed: int) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    remedy = "Set OXINB_CACHE to another folder."
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OxinbError(f"The Wine set-up goes in {folder}, but {nearest} is no writable folder. {remedy}")
    if (free := shutil.disk_usage(nearest).free) < needed:
        raise OxinbError(f"The Wine set-up needs {needed / 1e9:.1f} GB and {nearest} has {free / 1e9:.1f} GB. {remedy}")


def debian_keyring() -> Path:
    keyring = Path(os.environ.get("OXINB_DEBIAN_KEYRING") or "/usr/share/keyrings/debian-archive-keyring.gpg")
    if not keyring.is_file():
        raise OxinbError(
            f"Debian's packages are checked against its keys, and {keyring} is missing. "
            "Install debian-archive-keyring, or set OXINB_DEBIAN_KEYRING to a copy of that file."
        )
    return keyring.absolute()


def debian_mirror() -> str:
    """Return the mirror that OXINB_DEBIAN_MIRROR names, or else the one this system takes Debian from."""
    if mirror := os.environ.get("OXINB_DEBIAN_MIRROR"):
        return mirror
    release = platform.freedesktop_os_release()
    suites = {release.get("DEBIAN_CODENAME") or release.get("VERSION_CODENAME")}
    suites |= {"stable", "testing", "unstable", "sid"}
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    for line in run([*query, "-o", "Dir::Cache::pkgcache=", "Component: main"]):
        suite, _, uri = line.partition(" ")
        if suite in suites and uri.rstrip("/").endswith(("/debian", "/debian.list")):
            return uri
    raise OxinbError(
        "Wine comes from Debian, and apt's sources on this system name no Debian mirror. "
        "Set OXINB_DEBIAN_MIRROR to the address of one."
    )
