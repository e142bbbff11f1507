"""Where oxinb's own files are, and how it writes the user's."""

import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from oxinb.errors import OxinbError

PathLike = str | os.PathLike[str]

_PAUSES_FOR_A_LOCK = (0.02, 0.1, 0.4)


def cache_dir() -> Path:
    override = os.environ.get("OXINB_CACHE")
    return Path(override).absolute() if override else platformdirs.user_cache_path("oxinb")


def bundled(name: str) -> Path:
    """The folder `data` or `notebooks`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once the block has finished."""
    target = Path(path).expanduser()
    partial = target.parent / f".{uuid.uuid4().hex[:12]}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            _replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OxinbError(f"Could not write '{target}': {error.strerror or error}.") from error


def _replace(partial: Path, target: Path) -> None:
    """Windows cannot replace a file that is open, and a virus scanner holds each new file for a moment."""
    for pause in (*_PAUSES_FOR_A_LOCK, 0):
        try:
            partial.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or target.is_dir():
                raise
            time.sleep(pause)
    raise OxinbError(
        f"Could not write '{target}': it is open in another program, or read-only. Close it, or choose another name."
    )
