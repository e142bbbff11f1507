"""Writes a folder of files whole or not at all, and over nothing but oxinb's own files."""

import hashlib
import itertools
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.paths import check_replaceable, copy_permissions, is_read, rename
from oxinb.wording import quoted

RECORD = ".oxinb-files.json"
_WORK = ".oxinb-saving"
Entry = tuple[str, str, str]  # the set that a file belongs to, its name, and its digest
NeededBy = Callable[[Path], Iterable[Path]]


@contextmanager
def whole_folder(
    folder: Path, looks_saved: Callable[[Path], bool], *, one_set: str = "", needed_by: NeededBy = lambda _: ()
) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `folder` together once the block has finished.

    A record in the folder says which files are as oxinb wrote them, and only those are replaced.
    looks_saved: whether a file that the record lacks looks like an earlier save. It may hold edits, so it is set aside.
    one_set: a name for files that only work together. Those of the earlier set that are no longer needed are deleted.
    needed_by: the files that cannot do without a given one. While one of them stays, so does that file.
    """
    try:
        with _work_folder(folder) as work:
            yield work / "new"
            _move_in(folder, work, looks_saved, one_set, needed_by)
    except (OSError, OxinbError) as error:
        cause = error.__cause__ if isinstance(error, OxinbError) else error
        if not isinstance(cause, OSError) or (cause is not error and _WORK not in str(error)):
            raise
        raise OxinbError(f"Could not write '{folder}', so it is left as it was: {cause.strerror or cause}.") from error


def digest(file: Path) -> str:
    """The SHA-256 of a plain file, and "" for a link, a folder or anything else."""
    if file.is_symlink() or not file.is_file():
        return ""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    """Inside `folder`, so that renames stay on one disk and new files inherit its permissions."""
    work = folder / _WORK
    made = [work, *itertools.takewhile(lambda each: not os.path.lexists(each), (folder, *folder.parents))]
    if work.is_symlink():
        raise OxinbError(f"'{work}' is in the way. Move it away, or choose another folder.")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(work / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise OxinbError(f"Another save is at work in '{folder}'. Let it finish.") from None
    try:
        with lock, ExitStack() as cleanup:
            for part in (work / "new", work / "old"):
                shutil.rmtree(part, ignore_errors=True)  # left by a save that was killed
                part.mkdir()
                cleanup.callback(shutil.rmtree, part, ignore_errors=True)
            yield work
    finally:
        with suppress(OSError):
            (work / "lock").unlink(missing_ok=True)
            for each in made:
                each.rmdir()  # fails at the first that holds files


def _move_in(folder: Path, work: Path, looks_saved: Callable[[Path], bool], one_set: str, needed_by: NeededBy) -> None:
    """All old files leave before any new one comes, so even a save that is killed never mixes the two."""
    new = {file.name: digest(file) for file in sorted((work / "new").iterdir())}
    record = _read_record(folder)
    own, unsure, kept = _to_move_out(folder, new, record, looks_saved, one_set)
    new = {name: each for name, each in new.items() if name not in kept}
    for name in (*own, *unsure):
        staying = [each.name for each in needed_by(folder / name) if each.name not in (*own, *unsure)]
        if staying and name not in new:
            (own if name in own else unsure).remove(name)
        elif staying and digest(folder / name) != new[name]:
            raise OxinbError(
                f"Saving would replace '{name}' in '{folder}', which {quoted(staying)} needs. "
                "Nothing was written. Choose another folder."
            )
    aside = next(each for n in itertools.count(1) if not os.path.lexists(each := folder / f"earlier-save-{n}"))
    entries = {(one_set, name, each) for name, each in new.items()}
    for name in new:
        copy_permissions(folder / name, work / "new" / name)
    with ExitStack() as undo:

        def move(source: Path, target: Path) -> None:
            undo.callback(_move_back, source, target)  # first, so that Ctrl+C cannot come between the two
            rename(source, target)

        undo.callback(_write_record, folder, record)
        _write_record(folder, record | entries)  # until the end, either version of a file is oxinb's
        if unsure:
            aside.mkdir()
            undo.callback(aside.rmdir)
        for name in (*own, *unsure):
            move(folder / name, (aside if name in unsure else work / "old") / name)
        for name in new:
            move(work / "new" / name, folder / name)
        undo.pop_all()
    with suppress(OSError):
        _write_record(folder, {each for each in record if each[1] not in {*new, *own}} | entries)
    if unsure:
        message = f"oxinb cannot tell whether you edited {quoted(unsure)}. The earlier files are kept in '{aside}'."
        warnings.warn(message, OxinbWarning, 5)


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        rename(target, source)


def _to_move_out(
    folder: Path, new: dict[str, str], record: set[Entry], looks_saved: Callable[[Path], bool], one_set: str
) -> tuple[list[str], list[str], list[str]]:
    """The files that are certainly oxinb's, those that only look so, and the user's that equal the new ones.

    Raises if any other is in the way.
    """
    check_replaceable(*(folder / name for name in new))
    in_the_way = [name for name in new if os.path.lexists(folder / name)]
    for other, name, _ in record:
        if one_set and other not in ("", one_set) and name in in_the_way:
            raise OxinbError(
                f"'{folder}' holds a saved {other}, whose '{name}' this would replace. "
                "Nothing was written. Choose another folder."
            )
    earlier = {name for owner, name, _ in record if owner == one_set}
    left_over = [
        file.name
        for file in (sorted(folder.iterdir()) if one_set else ())
        if file.name not in new and not is_read(file) and (file.name in earlier if earlier else looks_saved(file))
    ]
    own, unsure, kept, foreign = list[str](), list[str](), list[str](), list[str]()
    for name in (*in_the_way, *left_over):
        found, recorded = digest(folder / name), {each for _, file, each in record if file == name}
        may_be_saved = found and not recorded and not (one_set and earlier)  # before there were records
        if found in recorded:
            own.append(name)
        elif found == new.get(name):
            (own if recorded or (may_be_saved and looks_saved(folder / name)) else kept).append(name)
        elif may_be_saved and looks_saved(folder / name):
            unsure.append(name)
        elif name in new:
            foreign.append(name)
    if foreign:
        raise OxinbError(
            f"Saving would replace {quoted(foreign)} in '{folder}', which oxinb did not write or you have edited. "
            "Nothing was written. Move that away, or choose another folder."
        )
    return own, unsure, kept


def _read_record(folder: Path) -> set[Entry]:
    """One that is missing or damaged vouches for no file."""
    check_replaceable(folder / RECORD)
    try:
        rows = json.loads((folder / RECORD).read_bytes())
        return {(str(owner), str(name), str(each)) for owner, name, each in rows if each}
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return set()


def _write_record(folder: Path, record: set[Entry]) -> None:
    if not record:
        (folder / RECORD).unlink(missing_ok=True)
        return
    draft = folder / _WORK / "old" / RECORD
    draft.write_text(json.dumps(sorted(record)), "ascii")
    rename(draft, folder / RECORD)
