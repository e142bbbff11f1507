"""The steps that run inside the Debian tree: making Wine's prefix and compiling the bridge."""

import filecmp
import shutil
from pathlib import Path

from oxinb.runtime.wine import recipe
from oxinb.runtime.wine.sandbox import WINE_DIR, bubblewrap
from oxinb.runtime.wine.tools import Report, emptied, run

_BOOT = r"""
wine wineboot --init
for name in TEMP TMP; do wine reg add 'HKCU\Environment' /f /v $name /d 'Z:\tmp'; done
wineserver --wait
"""


def make_prefix(folder: Path, report: Report) -> None:
    prefix = emptied(folder / "prefix")
    report("starting Wine for the first time")
    # When something goes wrong in there, Wine waits for a click on a dialog that nobody can see.
    run([*bubblewrap(folder), "--bind", prefix, "/prefix", "sh", "-ec", _BOOT], seconds=600)
    (prefix / ".update-timestamp").write_text("disable\n")
    (prefix / "wineserver").unlink(missing_ok=True)  # names the socket folder of the server that just ended
    system32 = prefix / "drive_c/windows/system32"
    # Wine copies all its libraries into the prefix; links do as well.
    for original in (folder / f"debian{WINE_DIR}/x86_64-windows").iterdir():
        copy = system32 / original.name
        if copy.is_file() and original.is_file() and filecmp.cmp(original, copy, shallow=False):
            copy.unlink()
            copy.symlink_to(f"{WINE_DIR}/x86_64-windows/{original.name}")
    # Wine looks for a built-in library, such as the bridge, only when system32 has a file marked as one.
    for library in recipe.BRIDGE_LIBRARIES:
        shutil.copyfile(folder / f"debian/usr/lib/wine-{library}.dll", system32 / f"{library}.dll")


def compile_bridge(folder: Path, report: Report) -> None:
    for library in recipe.BRIDGE_LIBRARIES:
        report(f"{library}.dll")
        command = bubblewrap(folder, writable=True, WINEBUILD=f"{WINE_DIR}/winebuild")
        command += ["--ro-bind", str(recipe.BRIDGE_SOURCE), "/tmp/bridge"]
        command += ["--symlink", "/usr/bin/gcc", "/tmp/g++"]  # winegcc links with g++, even plain C
        command += ["winegcc", "-B/tmp", "-m64", "-shared", "-O2", "-Wall", "-I/usr/include/vkd3d"]
        command += ["-o", f"{WINE_DIR}/x86_64-unix/{library}.dll"]
        command += [f"bridge/{library}.c", f"bridge/{library}.spec", "bridge/adapters.c", "bridge/usage.c"]
        command += ["-Wl,--as-needed", "-l:libvkd3d.so.1", "-l:libvulkan.so.1"]
        run(command)
