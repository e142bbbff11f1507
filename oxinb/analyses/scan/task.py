"""One model's part of a scan, wherever it runs. It returns plain data."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass

import filelock

from oxinb.activity import Watcher, stop_if_cancelled, watched_by
from oxinb.analyses.compare.compare import compare
from oxinb.analyses.scan.packed_model import PackedModel
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.model.model import Model
from oxinb.paths import cache_dir
from oxinb.placement.place import place_on
from oxinb.placement.result import Placement
from oxinb.results.journal import Row
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, DIRECTML, labelled

DONE, UNREADABLE, FAILED, CRASHED, TIMED_OUT = "done", "unreadable", "failed", "crashed", "timed out"


@dataclass(frozen=True)
class Settings:
    compare: bool
    observe: bool | None
    provider: str
    seconds: float


def examine(model: Model | PackedModel, settings: Settings) -> Row:
    """Whatever the model does is a row. A fault of the machine raises, since it would spoil every row."""
    engine = _engine(settings)
    # Reserved throughout, or a model that crashes in another thread would take this one's upload with it.
    with turn_on(engine) if settings.compare else nullcontext(), engine.host.reserved(), ExitStack() as stack:
        where = {"provenance": asdict(Provenance.of([engine])), "why_predicted": engine.fell_back or ""}
        try:
            opened = stack.enter_context(model.opened()) if isinstance(model, PackedModel) else model
            found = _compared(opened, settings) if settings.compare else _placed(place_on(engine, opened, None))
        except Exception as error:
            if isinstance(error, WorkerLost):
                engine.host.call("describe")  # raises if it is the machine that has gone
            return where | failure(error)
        return where | {"status": DONE} | found


def examine_quietly(packed: PackedModel, settings: Settings) -> Row:
    """For an executor, whose workers must not each draw a progress bar."""
    with watched_by(Watcher(lambda _doing, _fraction: None)):
        return examine(packed, settings)


def failure(error: Exception, status: str = FAILED) -> Row:
    if isinstance(error, WorkerLost):
        status = TIMED_OUT if error.timed_out else CRASHED
    return {"status": status, "detail": str(error) if isinstance(error, OxinbError) else repr(error)}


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


def _engine(settings: Settings) -> Engine:
    (provider,) = labelled([settings.provider])
    if settings.observe is False:
        return Engine(local_host(), provider).on_cpu("A prediction was asked for.")
    (engine,) = engines_for([provider])
    if settings.observe and engine.fell_back:
        raise OxinbError(f"Placement cannot be observed. {engine.fell_back}")
    return engine


def _placed(placement: Placement) -> Row:
    causes = placement.causes
    return {
        "source": placement.source,
        "directml_nodes": placement.counts[DIRECTML],
        "cpu_nodes": placement.counts[CPU],
        "fallbacks": int(causes["nodes"].sum()),
        "share": placement.share["arithmetic"],
        "copies": len(placement.transfers),
        "warnings": len(placement.warnings),
        "cause": f"{causes['op'].iloc[0]}: {causes['reason'].iloc[0]}" if len(causes) else "",
        "causes": causes[["op", "reason", "nodes", "crossings", "detail"]].to_dict("records"),
    }


def _compared(model: Model, settings: Settings) -> Row:
    run = compare(model, (CPU, settings.provider), seconds=settings.seconds)
    cpu, other = run.latency.to_dict("records")
    row = _placed(run.placement) if run.placement else {}
    row |= {"cpu_ms": float(cpu["median_ms"]), "winner": run.winner, "passed": run.passed}
    if ran := isinstance(other["ran_on"], str):
        row["ran_on"] = other["ran_on"]
    if other["ran_on"] == DIRECTML:
        row["directml_ms"] = float(other["median_ms"])
    if other["ran_on"] != DIRECTML or not run.passed:
        row["detail"] = run._findings()[0]
    return row if ran and isinstance(cpu["ran_on"], str) else row | {"status": FAILED}
