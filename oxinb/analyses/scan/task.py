"""One model's part of a scan, wherever it runs."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import filelock

from oxinb.activity import Watcher, silent, stop_if_cancelled, watched_by
from oxinb.analyses.compare.compare import compare
from oxinb.analyses.scan.packed_model import PackedModel
from oxinb.analyses.scan.rows import ScanRow, Status
from oxinb.errors import OxinbError
from oxinb.model.model import Model
from oxinb.paths import cache_dir
from oxinb.placement.place import place_on, placing_engine
from oxinb.placement.result import Placement
from oxinb.placement.rows import CauseRow
from oxinb.results.archive import records
from oxinb.results.provenance import Provenance
from oxinb.rows import rows_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML, labelled


@dataclass(frozen=True)
class Settings:
    compare: bool
    observe: bool | None
    provider: str
    seconds: float


def examine(model: Model | PackedModel, settings: Settings) -> ScanRow:
    """Whatever the model does is a row. A fault of the machine raises, since every row would be wrong."""
    engine = placing_engine(labelled([settings.provider])[0], settings.observe)
    # Reserved throughout, or a model that crashes in another thread would take this one's upload with it.
    with turn_on(engine) if settings.compare else nullcontext(), engine.host.reserved(), ExitStack() as stack:
        provenance = Provenance.of([engine])
        try:
            opened = stack.enter_context(model.opened()) if isinstance(model, PackedModel) else model
            row = _compared(opened, settings) if settings.compare else _placed(place_on(engine, opened))
        except Exception as error:
            if isinstance(error, WorkerLost):
                engine.host.call("describe")  # raises if it is the machine that has gone
            row = ScanRow.failed(error)
        return replace(row, provenance=provenance, why_predicted=engine.fell_back or "")


def examine_quietly(packed: PackedModel, settings: Settings) -> ScanRow:
    """For an executor, whose workers must not each draw a progress bar."""
    with watched_by(Watcher(silent)):
        return examine(packed, settings)


@contextmanager
def turn_on(engine: Engine) -> Iterator[None]:
    """Wait until no scan in any of this user's processes is timing on the adapter. A killed one lets go."""
    adapter = engine.adapter and (engine.adapter.device_id, engine.adapter.name)
    key = hashlib.sha256(repr((engine.host.facts["processor"], adapter)).encode()).hexdigest()[:16]
    lock = filelock.FileLock(path := cache_dir() / "timing" / f"{key}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            stop_if_cancelled()
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0.2)
    except OSError as error:
        raise OxinbError(f"Cannot lock '{path}': {error.strerror}. Set OXINB_CACHE to a writable folder.") from error
    try:
        yield
    finally:
        lock.release()


def _placed(placement: Placement) -> ScanRow:
    causes, share = rows_of(CauseRow, placement.causes), placement.share["arithmetic"]
    return ScanRow(
        source=placement.source,
        directml_nodes=placement.counts[DIRECTML],
        cpu_nodes=placement.counts[CPU],
        fallbacks=sum(each.nodes for each in causes),
        share=math.nan if share is None else share,
        copies=len(placement.transfers),
        warnings=len(placement.warnings),
        cause=f"{causes[0].op}: {causes[0].reason}" if causes else "",
        causes=records(placement.causes),
    )


def _compared(model: Model, settings: Settings) -> ScanRow:
    run = compare(model, (CPU, settings.provider), seconds=settings.seconds)
    (cpu, other), row = run._latencies, _placed(run.placement) if run.placement else ScanRow()
    row.ran_on, row.cpu_ms, row.winner, row.passed = other.ran_on or "", cpu.median_ms, run.winner or "", run.passed
    if other.ran_on == DIRECTML:
        row.directml_ms = other.median_ms
    if other.ran_on != DIRECTML or not run.passed:
        row.detail = run._verdict.text
    return row if cpu.ran_on and other.ran_on else replace(row, status=Status.FAILED)
