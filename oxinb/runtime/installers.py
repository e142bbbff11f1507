"""Fetches wheels and conda-forge's packages into a folder, apart from the user's environment."""

import ast
import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from oxinb.errors import OxinbError
from oxinb.paths import user_path
from oxinb.runtime.wine.tools import Report, emptied, run

# pip's settings, and the variables by which uv takes each.
_PIP_TO_UV = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "find-links": ("UV_FIND_LINKS",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("ALL_PROXY", "all_proxy"),
}


def install_wheels(
    wheels: Sequence[str], target: Path, cache: Path, report: Report | None = None, *, windows_python: str = ""
) -> None:
    """For this Python, or for that version on Windows. The wheels' dependencies serve tools that no worker imports."""
    command: list[str | Path] = []
    if windows_python:
        command += ["--python-platform", "windows", "--python-version", windows_python]
    command += ["--target", target, "--cache-dir", cache / "uv", "--only-binary", ":all:", "--no-deps", *wheels]
    uv_pip("install", command, cache.parent, report)


def uv_pip(action: str, arguments: Sequence[str | Path], folder: Path, report: Report | None = None) -> list[str]:
    """Run `uv pip` in `folder` with pip's mirror and certificates, which uv ignores. Its own variables come first."""
    import uv

    pip = _pip_settings()
    command = [uv.find_uv_bin(), "pip", action, "--python", sys.executable, *arguments]
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        command.append("--no-index")
    variables = {
        names[0]: pip[key] for key, names in _PIP_TO_UV.items() if pip.get(key) and os.environ.keys().isdisjoint(names)
    }
    if "UV_INDEX" in variables:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip does, look in every index
    return run(command, report, cwd=folder, env={"UV_SYSTEM_CERTS": "true", **variables, **os.environ})


def _pip_settings() -> dict[str, str]:
    """What `pip install` would use, from its files and its variables, with lists written as uv reads them."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "pip", "config", "list"]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout.decode(errors="replace")
    found = {
        key: str(ast.literal_eval(value))
        for section in ("global", "install")
        for key, value in re.findall(rf"""^{section}\.([\w-]+)=(['"].*['"])\s*$""", listed, re.MULTILINE)
    }
    found |= {
        name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name[:4] == "PIP_" and value
    }
    for key in ("extra-index-url", "trusted-host"):
        found[key] = " ".join(found.get(key, "").split())
    # pip passes over a folder that is missing, where uv would fail.
    places = (each if "://" in each else user_path(each).absolute() for each in found.get("find-links", "").split())
    found["find-links"] = ",".join(str(each) for each in places if isinstance(each, str) or each.exists())
    return found


def create_environment(
    prefix: Path, specs: Sequence[str], system: Literal["linux-64", "win-64"] | None, cache: Path
) -> None:
    """On Linux only. `system` is None for this one."""
    import rattler

    subdir = rattler.Subdir(system) if system else rattler.Subdir.current()

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [os.environ.get("OXINB_CONDA_FORGE") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "conda/index"),
            platforms=[subdir, "noarch"],
            virtual_packages=[] if system == "win-64" else rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            emptied(prefix),
            cache_dir=cache / "conda/packages",
            platform=subdir,
            execute_link_scripts=False,
            show_progress=False,
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors have no base class of their own
        raise OxinbError(f"{', '.join(specs)} could not be fetched from conda-forge: {error}") from error
