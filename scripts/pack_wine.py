"""Packs the least of the Wine set-up that runs DirectML, for a Linux machine with a GPU and no network.

    python -m scripts.pack_wine directml.tar.xz

Needs `oxinb setup wine`, and the Debian packages patchelf, binutils-mingw-w64-x86-64 and xz-utils.
"""

import argparse
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from oxinb.errors import OxinbError
from oxinb.paths import atomic_write
from oxinb.runtime.addons.record import ADDONS, PACKAGES
from oxinb.runtime.host import WINDOWSML_VARIABLE
from oxinb.runtime.providers import WINDOWSML
from oxinb.runtime.wine import recipe
from oxinb.runtime.wine.state import State, setup_dir
from oxinb.runtime.wine.tools import run

_STRIP = "x86_64-w64-mingw32-strip"
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_WINE = f"{_LIBRARIES}/wine"
_SYSTEM32 = "prefix/drive_c/windows/system32"

_LINUX_LIBRARIES = ("libvkd3d.so.1", "libvkd3d-shader.so.1", "libunwind.so.8", "libvulkan.so.1")
_UNIX_HALVES = ("ntdll", "win32u", "ws2_32", "bcrypt", "crypt32", "dnsapi", "d3d12.dll", "dxgi.dll")
_WINE_DLLS = """advapi32 apisetschema bcrypt combase coml2 concrt140 crypt32 dbghelp dnsapi dxcore gdi32 imm32 iphlpapi
    kernel32 kernelbase msvcp140 msvcp140_1 msvcrt nsi ntdll ole32 oleaut32 rpcrt4 sechost setupapi shcore shell32
    shlwapi ucrtbase user32 userenv vcruntime140 vcruntime140_1 version win32u ws2_32 zlib1"""
_CODE_PAGES = ("l_intl", "locale", "sortdefault", "norm*", "c_437", "c_850", "c_1252", "c_20127")
_PYTHON_FILES = ("python.exe", "python3*.dll", "ucrtbase.dll", "vcruntime140*.dll", "msvcp140*.dll", "zlib.dll")
_NEVER_IMPORTED = """__pycache__ *.ico *.lib *.pyi _hashlib.pyd _sqlite3.pyd _ssl.pyd _test*.pyd _tkinter.pyd distutils
    ensurepip f2py idlelib include lib2to3 onnxruntime.dll pydoc_data quantization test tests tkinter tools
    transformers turtledemo venv"""

_LAUNCHER = f"""#!/bin/sh
# Starts the Windows Python. Name this file in OXINB_DIRECTML_PYTHON.
top=$(cd "${{0%/*}}" && pwd)
export WINEPREFIX="$top/prefix" WINESERVER="$top/{_WINE}/wineserver" WINELOADER="$top/{_WINE}/wine"
export WINEDEBUG="${{WINEDEBUG:--all}}" VKD3D_DEBUG="${{VKD3D_DEBUG:-err}}" LC_ALL=C.UTF-8
export WINEDLLOVERRIDES="ucrtbase=n,b;explorer.exe,wineboot.exe,winedbg.exe=d"
export LD_LIBRARY_PATH="$top/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
unset PYTHONHOME PYTHONPATH  # they name Linux packages
exec "$WINELOADER" "$top/windows-python/python.exe" "$@"
"""


def pack(archive: Path, *, with_windowsml: bool = False) -> None:
    """Write an archive that unpacks to the folder `directml`, whose file `python` starts the Windows Python."""
    if not State.read(setup_dir()).ready:
        raise OxinbError("There is no finished Wine set-up to pack. Run `oxinb setup wine`.")
    if missing := [tool for tool in ("patchelf", _STRIP, "xz") if not shutil.which(tool)]:
        raise OxinbError(f"{', '.join(missing)} not found. Install patchelf, binutils-mingw-w64-x86-64 and xz-utils.")
    with tempfile.TemporaryDirectory() as folder, atomic_write(archive) as partial:
        assemble(setup_dir(), Path(folder, "directml"))
        if with_windowsml:
            _add_windowsml(Path(folder, "directml"))
        # Wine refuses a prefix that belongs to another user, and root's tar would restore the packer's id.
        tar = ["tar", "--create", "--owner=0", "--group=0", "--use-compress-program=xz -T0 --x86 --lzma2=preset=3"]
        run([*tar, "--file", partial.absolute(), "directml"], cwd=Path(folder))


def assemble(setup: Path, top: Path) -> None:
    _add_wine(setup / "debian", top)
    _add_prefix(setup, top)
    _add_python(setup / "python", top / "windows-python")
    _copy(setup, ["state.json"], top)  # records the versions
    (top / "python").write_text(_LAUNCHER, "utf-8")
    (top / "python").chmod(0o755)


def _add_windowsml(top: Path) -> None:
    if (folder := ADDONS[WINDOWSML].folder) is None:
        raise OxinbError(ADDONS[WINDOWSML].how_to_add)
    shutil.copytree(folder / PACKAGES, top / WINDOWSML, ignore=shutil.ignore_patterns(*_NEVER_IMPORTED.split()))
    launcher = _LAUNCHER.replace("OXINB_DIRECTML_PYTHON", WINDOWSML_VARIABLE)
    file = top / f"python-{WINDOWSML}"
    file.write_text(launcher.replace("\nexec ", f'\nexport PYTHONPATH="Z:$top/{WINDOWSML}"\nexec '), "utf-8")
    file.chmod(0o755)


def _add_wine(debian: Path, top: Path) -> None:
    _copy(debian / _WINE, ["wine", "wineserver"], top / _WINE)
    _copy(debian / "usr/share/wine/nls", (f"{name}.nls" for name in _CODE_PAGES), top / "usr/share/wine/nls")
    (top / "usr/share/wine/wine").symlink_to(".")  # Debian's wineserver looks for them in wine/wine/nls
    _copy(debian / _WINE / "x86_64-unix", (f"{name}.so" for name in _UNIX_HALVES), top / _WINE / "x86_64-unix")
    dlls = top / _WINE / "x86_64-windows"
    _copy(debian / _WINE / dlls.name, (f"{name}.dll" for name in _WINE_DLLS.split()), dlls)
    for dll in list(dlls.iterdir()):
        run([_STRIP, "--strip-debug", dll])
        with dll.open("r+b") as stream:  # stripping loses the mark by which Wine knows its own
            stream.seek(64)
            stream.write(b"Wine builtin DLL\0")
    _copy(debian / _LIBRARIES, _LINUX_LIBRARIES, top / "lib")
    _accept_older_glibc(top / "lib/libvkd3d-shader.so.1")


def _accept_older_glibc(library: Path) -> None:
    """Only sqrtf asks for glibc 2.43: take any version of it, and mark that requirement as weak."""
    run(["patchelf", "--clear-symbol-version", "sqrtf", library])
    required, weak = (struct.pack("<IH", _elf_hash(b"GLIBC_2.43"), flags) for flags in (0, 2))
    library.write_bytes(library.read_bytes().replace(required, weak))


def _elf_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def _add_prefix(setup: Path, top: Path) -> None:
    _copy(setup / "prefix", ["*.reg", ".update-timestamp"], top / "prefix")
    _copy(setup / _SYSTEM32, (f"{name}.dll" for name in recipe.BRIDGE_LIBRARIES), top / _SYSTEM32)
    for name in _WINE_DLLS.split():
        (top / _SYSTEM32 / f"{name}.dll").symlink_to(f"../../../../{_WINE}/x86_64-windows/{name}.dll")
    shutil.copytree(setup / "prefix/dosdevices", top / "prefix/dosdevices", symlinks=True)


def _add_python(source: Path, target: Path) -> None:
    _copy(source, _PYTHON_FILES, target)
    for name in ("DLLs", "Lib"):
        shutil.copytree(source / name, target / name, ignore=shutil.ignore_patterns(*_NEVER_IMPORTED.split()))
    _copy(source / "Library/bin", ["ffi-*.dll", "libbz2.dll", "liblzma.dll"], target / "DLLs")


def _copy(source: Path, patterns: Iterable[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for pattern in patterns:
        if not (files := list(source.glob(pattern))):
            raise OxinbError(f"The Wine set-up has no {source / pattern}. Its packages may have changed.")
        for file in files:
            shutil.copy(file, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path, help="the .tar.xz file to write")
    parser.add_argument("--windowsml", action="store_true", help="add that runtime, and a file python-windowsml")
    options = parser.parse_args()
    try:
        pack(options.archive, with_windowsml=options.windowsml)
    except OxinbError as error:
        sys.exit(str(error))
