"""Where oxinb's own files are, and how it reads the paths of the user's and writes them."""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from oxinb.errors import OxinbError

PathLike = str | os.PathLike[str]

_PAUSES_FOR_A_LOCK = (0.02, 0.1, 0.4)
_LOCKED = "it is open in another program, or read-only. Close it, or choose another name"
_QUOTED = re.compile(r"\"(.*)\"|'(.*)'|“(.*)”", re.DOTALL)
_read: ContextVar[dict[Path, None] | None] = ContextVar("read", default=None)


def unquoted(given: PathLike) -> str:
    """Without the quotes and spaces that come with pasting, as from Explorer's "Copy as path"."""
    if not isinstance(given, str | os.PathLike):
        raise OxinbError(f"Expected a path, not {type(given).__name__}.")
    text = os.fsdecode(given)
    if os.path.lexists(text):
        return text
    found = _QUOTED.fullmatch(text := text.strip())
    return found[found.lastindex or 0] if found else text


def user_path(given: PathLike) -> Path:
    """Every path that a user gives comes through here. `~draft.onnx` is a file's name, not someone's home."""
    text = unquoted(given)
    try:
        if b"\0" in os.fsencode(text):
            raise ValueError("it has a null character")
    except ValueError as error:
        raise OxinbError(f"{text!r} cannot be a file's name: {error}.") from error
    is_home = text == "~" or (re.match(r"~[^/\\]*[/\\]", text) and not os.path.lexists(text))
    return Path(os.path.expanduser(text) if is_home else text)  # noqa: PTH111 - Path's raises on an unknown user


@contextmanager
def sparing(files: Iterable[Path] = ()) -> Iterator[None]:
    """Within it nothing is written over `files`, or over those that `note_read` is told of. It also decorates."""
    token = _read.set({}) if _read.get() is None else None
    try:
        note_read(*files)
        yield
    finally:
        if token:
            _read.reset(token)


def note_read(*files: Path) -> None:
    if (read := _read.get()) is not None:
        read.update(dict.fromkeys(each.absolute() for each in files))


def files_read() -> tuple[Path, ...]:
    return tuple(_read.get() or ())


def is_read(file: Path) -> bool:
    """Whether this work read the file, under any of its names."""
    for source in files_read():
        with suppress(OSError):
            if file.samefile(source):
                return True
    return False


def check_replaceable(*targets: Path) -> None:
    if read := " and ".join(f"'{target}'" for target in targets if is_read(target)):
        raise OxinbError(
            f"Saving would replace {read}, which this work read, and oxinb never writes to an original. "
            "Choose another name."
        )
    for target in filter(os.path.exists, targets):
        is_stream = target.is_symlink() and target.parent == Path("/dev")  # stdout, which may lead to a plain file
        if is_stream or not (target.is_file() or target.is_dir()):
            raise OxinbError(f"'{target}' is a pipe or a device, and oxinb writes only files. Choose another name.")


def cache_dir() -> Path:
    override = os.environ.get("OXINB_CACHE")
    return user_path(override).absolute() if override else platformdirs.user_cache_path("oxinb")


def bundled(name: str) -> Path:
    """The folder `data` or `notebooks`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once the block has finished."""
    check_replaceable(target := user_path(path))
    partial = target.parent / f".{uuid.uuid4().hex[:12]}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_file():
                partial.touch(0o600)  # the target may be private
            yield partial
            copy_permissions(target, partial)
            rename(partial, target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise OxinbError(f"Could not write '{target}': {error.strerror or error}.") from error


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode, group and owner of `old`, if that is a file, and as far as the system allows."""
    if sys.platform != "win32" and old.is_file():
        status = old.stat()
        with suppress(OSError):
            shutil.copymode(old, new)
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)


def rename(source: Path, target: Path) -> None:
    """Windows cannot replace a file that is open, and a virus scanner holds each new file for a moment."""
    for pause in (*_PAUSES_FOR_A_LOCK, 0):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or target.is_dir():
                raise
            if not pause:
                raise PermissionError(error.errno, _LOCKED) from error
            time.sleep(pause)
