"""Fetches wheels and conda-forge's packages into a folder, apart from the user's environment."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from oxinb.errors import OxinbError
from oxinb.runtime.wine.tools import Report, emptied, run


def install_wheels(
    wheels: Sequence[str], target: Path, cache: Path, report: Report | None = None, *, windows_python: str = ""
) -> None:
    """For this Python, or for that version on Windows. The wheels' dependencies serve tools that no worker imports."""
    import uv

    command: list[str | Path] = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable]
    if windows_python:
        command += ["--python-platform", "windows", "--python-version", windows_python]
    command += ["--target", target, "--cache-dir", cache / "uv", "--only-binary", ":all:", "--no-deps", *wheels]
    run(command, report, cwd=cache.parent, env={"UV_NATIVE_TLS": "true", **os.environ})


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
