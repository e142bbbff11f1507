"""Describing, installing and removing the Wine set-up."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Never

from tqdm import tqdm

from oxinb.errors import OxinbError
from oxinb.runtime.wine import host, launch, recipe
from oxinb.runtime.wine.state import State, setup_dir
from oxinb.runtime.wine.tools import Report

# Measured; they drift with Debian's packages.
_DOWNLOAD_BYTES = 430e6
_DISK_BYTES = 1.7e9
_PEAK_BYTES = 2.9e9
_FOLDERS = ("sandbox", "debian", "python", "prefix", "scratch", "downloads")
_FILES = ("state.json", "setup.lock")


@dataclass(frozen=True)
class Step:
    name: str  # its key in recipe.fingerprints(), and in the record
    title: str
    build: Callable[[Path, Report], dict[str, str] | None]  # may return versions to record
    builds_on: str | None = None


def is_ready() -> bool:
    return State.read(setup_dir()).ready


def describe() -> str:
    """Say what `install` would put where. Raises OxinbError on a system that it cannot serve."""
    folder = setup_dir()
    _check(folder)
    text = (
        f"This installs into {folder}, and nowhere else:\n"
        f"  Wine, vkd3d, Mesa's Vulkan drivers and a C compiler, from Debian {recipe.DEBIAN_SUITE}\n"
        f"  bubblewrap and Python {recipe.PYTHON_VERSION} for Windows, from conda-forge\n"
        f"  {' and '.join(recipe.WHEELS)}, from PyPI\n"
        f"It downloads about {_DOWNLOAD_BYTES / 1e6:.0f} MB and takes {_DISK_BYTES / 1e9:.1f} GB of disk "
        f"({_PEAK_BYTES / 1e9:.1f} GB while it builds)."
    )
    if kept := State.read(folder).finished.items() & recipe.fingerprints().items():
        text += f"\n{len(kept)} of its {len(recipe.fingerprints())} steps are done and will not be repeated."
    return text


def install(verify: Callable[[list[str]], str]) -> None:
    """Do the steps that are missing or out of date, then check the result.

    `verify` gets the command of the Windows Python. It raises OxinbError if DirectML's values are wrong,
    and otherwise returns the adapter's description. The set-up is not used until it has passed.
    """
    if is_ready():
        return
    folder = setup_dir()
    _check(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with _exclusive(folder):
        run_steps(folder, _steps(), verify)


def remove() -> bool:
    """Delete the set-up, finished or not, and leave any other file in its folder. Returns whether there was one."""
    folder = setup_dir()
    if not _is_own(folder):
        return False
    with _exclusive(folder):
        State().write(folder)  # so that an interrupted removal leaves nothing that looks usable
        for part in filter(Path.exists, (folder / name for name in _FOLDERS)):
            shutil.rmtree(part)
        for name in _FILES:
            (folder / name).unlink()
    with suppress(OSError):
        folder.rmdir()
    return True


def run_steps(folder: Path, steps: list[Step], verify: Callable[[list[str]], str]) -> None:
    """Build each step that the record lacks, recording it as soon as it is done."""
    state, wanted = State.read(folder), recipe.fingerprints()
    stale = {step.name for step in steps if state.finished.get(step.name) != wanted[step.name]}
    stale |= {step.name for step in steps if step.builds_on in stale}
    state.finished = {step.name: wanted[step.name] for step in steps if step.name not in stale}
    state.verified_on = None
    state.write(folder)
    with _progress(total=len(steps) + 1, done=len(state.finished)) as bar:
        for step in (step for step in steps if step.name in stale):
            bar.set_description_str(step.title)
            try:
                versions = step.build(folder, lambda line: bar.set_postfix_str(line[-60:], refresh=False))
            except (OxinbError, OSError) as error:
                raise OxinbError(
                    f"The Wine set-up stopped at '{step.title}'. {error}\n"
                    "Run `oxinb setup wine` again to resume from that step."
                ) from error
            state.versions |= versions or {}
            state.finished[step.name] = wanted[step.name]
            state.write(folder)
            bar.set_postfix_str("", refresh=False)
            bar.update()
        shutil.rmtree(folder / "downloads", ignore_errors=True)
        bar.set_description_str("Checking DirectML's values")
        state.verified_on = verify(launch.unverified_command(folder))
        state.write(folder)
        bar.update()


def _steps() -> list[Step]:
    from oxinb.runtime.wine import build, conda, debian  # these import only on Linux

    return [
        Step("sandbox", "Installing bubblewrap", conda.install_sandbox),
        Step("debian", "Installing Wine and Vulkan", debian.install),
        Step("python", "Installing Windows Python", conda.install_python),
        Step("prefix", "Preparing Wine", build.make_prefix, builds_on="debian"),
        Step("bridge", "Compiling the bridge", build.compile_bridge, builds_on="debian"),
    ]


def _is_own(folder: Path) -> bool:
    """Every set-up makes its lock before anything else."""
    return (folder / "setup.lock").exists() or bool(State.read(folder).finished)


def _check(folder: Path) -> None:
    host.check()
    if not _is_own(folder) and any(os.path.lexists(folder / name) for name in (*_FOLDERS, *_FILES)):
        raise OxinbError(f"{folder} holds files that oxinb did not write. Set OXINB_CACHE to another folder.")
    # A resumed set-up already holds an unknown part of the space that it needs.
    host.check_space(folder, 0 if (folder / "debian").exists() else int(_PEAK_BYTES))


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Keep a second set-up out, and refuse to change files under a running worker."""
    import filelock

    from oxinb.runtime.wine.sandbox import in_use

    try:
        lock = filelock.FileLock(folder / "setup.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise OxinbError(f"Another `oxinb setup wine` is at work in {folder}. Let it finish.") from None
    with lock:
        if any(in_use(scratch) for scratch in folder.glob("scratch/*")):
            raise OxinbError(f"A worker is running from {folder}. Shut down the notebooks that use DirectML.")
        yield


@contextmanager
def _progress(*, total: int, done: int) -> Iterator["tqdm[Never]"]:
    """A bar whose clock keeps running while a step is silent."""
    layout = "{n}/{total} |{bar:12}| {elapsed} {desc}{postfix}"
    stop = threading.Event()
    with tqdm(total=total, initial=done, bar_format=layout, dynamic_ncols=True) as bar:

        def tick() -> None:
            while not stop.wait(0.5 if sys.stderr.isatty() else 10):
                bar.refresh()

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield bar
        finally:
            stop.set()
