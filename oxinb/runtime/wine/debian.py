"""Wine, vkd3d, Mesa and a compiler: Debian packages, unpacked into a private tree without root."""

import getpass
import os
import subprocess
from pathlib import Path

from oxinb.errors import OxinbError
from oxinb.runtime.wine import host, recipe
from oxinb.runtime.wine.sandbox import WINE_DIR
from oxinb.runtime.wine.tools import Report, emptied, run

_UNUSED = ("*/i386-windows", "./usr/share/doc", "./usr/share/locale", "./usr/share/man", "*/lto1")
_MOUNT_POINTS = ("dev", "prefix", "proc", "python", "sys", "tmp")
_RECORDED = {"libwine": "wine", "libvkd3d1": "vkd3d", "mesa-vulkan-drivers": "mesa"}


def install(folder: Path, report: Report) -> dict[str, str]:
    """Build the tree and return the versions in it. No package's install script is run."""
    archives = _download(folder / "downloads/apt", report)
    root = emptied(folder / "debian")
    for name in _MOUNT_POINTS:
        (root / name).mkdir()
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    versions = {}
    for number, archive in enumerate(archives, 1):
        package, version = run(["dpkg-deb", "--show", archive])[-1].split()
        report(f"unpacking {number}/{len(archives)} {package}")
        _unpack(archive, root)
        if package in _RECORDED:
            versions[_RECORDED[package]] = version
    _add_zlib(root)
    # Wine prefers its own Direct3D to the bridge wherever it finds it.
    for library in recipe.BRIDGE_LIBRARIES:
        (root / f"./{WINE_DIR}/x86_64-windows/{library}.dll").rename(root / f"usr/lib/wine-{library}.dll")
    return versions


def _download(apt_dir: Path, report: Report) -> list[Path]:
    _configure_apt(apt_dir)
    apt = ["apt-get", "--quiet"]
    environment = os.environ | {"APT_CONFIG": str(apt_dir / "apt.conf"), "LC_ALL": "C"}
    archives = apt_dir / "archives"
    run([*apt, "update", "--error-on=any"], report, env=environment)
    plan = run([*apt, "install", "--simulate", *recipe.DEBIAN_PACKAGES], env=environment)
    packages = [*(line.split()[1] for line in plan if line.startswith("Inst ")), *recipe.WINE_PACKAGES]
    # apt checks each file against the signed index, and keeps those that an earlier attempt completed.
    run([*apt, "download", *packages], report, cwd=archives, env=environment)
    # It lists only files that it lacks, so ask elsewhere. An earlier attempt may have left older versions.
    listing = run([*apt, "download", "--print-uris", *packages], cwd=apt_dir, env=environment)
    return [archives / line.split()[1] for line in listing if line.startswith("'")]


def _configure_apt(apt_dir: Path) -> None:
    """Configure an apt that shares no state and no hooks with the system's, only its network settings."""
    for name in ("archives", "etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial"):
        (apt_dir / name).mkdir(parents=True, exist_ok=True)
    (apt_dir / "var/cache/apt/archives/partial").mkdir(parents=True, exist_ok=True)
    (apt_dir / "status").touch()
    keyring = str(host.debian_keyring()).replace(" ", "%20")
    # sid's index expires in a week, which would rule out snapshots and caches. Its signature still counts.
    (apt_dir / "etc/apt/sources.list").write_text(
        f"deb [signed-by={keyring} check-valid-until=no] {host.debian_mirror()} {recipe.DEBIAN_SUITE} main\n"
    )
    network = run(["apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https"])
    settings = {
        "Dir": apt_dir,
        "Dir::State::status": apt_dir / "status",
        "APT::Architecture": "amd64",
        "APT::Architectures": "amd64",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": getpass.getuser(),  # apt's own user cannot enter a home folder
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    lines = [*network, *(f'{name} "{value}";' for name, value in settings.items())]
    (apt_dir / "apt.conf").touch(mode=0o600)  # a proxy setting may hold a password
    (apt_dir / "apt.conf").write_text("\n".join(lines) + "\n")


def _unpack(archive: Path, root: Path) -> None:
    tar = ["tar", "-x", "--no-same-owner", "--no-same-permissions", "--keep-directory-symlink"]
    tar += [f"--exclude={pattern}" for pattern in _UNUSED]
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", archive], stdout=subprocess.PIPE) as contents:
        result = subprocess.run(tar, cwd=root, stdin=contents.stdout, capture_output=True, text=True)
    if result.returncode or contents.returncode:
        raise OxinbError(f"{archive.name} could not be unpacked: {result.stderr[-500:]}")


def _add_zlib(root: Path) -> None:
    """Do what libwine's install script would: mark MinGW's zlib as one of Wine's own. user32 needs it."""
    library = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    library[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (root / f"./{WINE_DIR}/x86_64-windows/zlib1.dll").write_bytes(library)
