"""`scan`: places or compares many models, and ranks the causes of fallback across them."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from oxinb.activity import Report, progress, stop_if_cancelled
from oxinb.analyses.scan import tables
from oxinb.analyses.scan.collection import Models, collect, stamp
from oxinb.analyses.scan.dispatch import Dispatcher, as_executor
from oxinb.analyses.scan.packed_model import PackedModel
from oxinb.analyses.scan.result import Scan
from oxinb.analyses.scan.rows import ScanRow, Status
from oxinb.analyses.scan.task import Settings, examine
from oxinb.arguments import amount
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.model.model import ModelLike, load_model
from oxinb.paths import PathLike, sparing, user_path
from oxinb.results.journal import Journal
from oxinb.results.provenance import Provenance
from oxinb.runtime.providers import CPU, DIRECTML, labelled
from oxinb.wording import count

DEFAULT_SECONDS = 1.0


@sparing()
def scan(
    models: Models,
    *,
    compare: bool = False,
    observe: bool | None = None,
    provider: str = DIRECTML,
    seconds: float = DEFAULT_SECONDS,
    executor: Any = None,
    resume: PathLike | None = None,
) -> Scan:
    """Place each model of a folder, list or dict. One that is broken, crashes or hangs is a row like the others.

    compare: also time each model on the CPU and on DirectML, for about `seconds` each, and compare the outputs.
    observe: True asks DirectML or raises; False predicts; by default it asks where DirectML is present.
    executor: a `concurrent.futures.Executor` or a Dask `Client`. It is left running.
    resume: a file that keeps each finished row. A model that is in it, and has not changed, is not done again.
    An interruption returns the rows that were finished. So does the loss of the executor or machine, with a warning.
    """
    seconds = amount("seconds", seconds)
    if compare and observe is False:
        raise OxinbError("Speed cannot be predicted. Ask for a comparison or for a prediction, not for both.")
    if not isinstance(provider, str) or labelled([provider])[0]._kind != DIRECTML:
        raise OxinbError(f"provider is 'directml', or an adapter such as 'directml:1'; not {provider!r}.")
    settings = Settings(bool(compare), observe, provider, seconds if compare else 0.0)
    dispatcher = None if executor is None else Dispatcher(as_executor(executor), settings)
    found = collect(models)
    rows: dict[str, ScanRow] = {}
    stopped = ""
    with progress() as report:
        here = Provenance.of(engines_for(CPU))
        journal = Journal(resume, "scan", asdict(settings), here)
        try:
            _fill(rows, found, settings, journal, dispatcher, report)
        except (KeyboardInterrupt, OxinbError) as error:
            if not any(row.status != Status.UNREADABLE for row in rows.values()):
                raise
            if isinstance(error, OxinbError):
                stopped = str(error)
                warnings.warn(f"The scan stopped early. {stopped}", OxinbWarning, stacklevel=2)
    ordered = [replace(rows[name], model=name) for name in found if name in rows]
    title = user_path(models).absolute().name if isinstance(models, str | os.PathLike) else ""
    return Scan(
        model=title or count(len(found), "model"),
        provenance=tables.provenance(ordered, here),
        table=tables.models(ordered, compared=settings.compare),
        causes=tables.causes(ordered),
        _planned=len(found),
        _stopped=stopped,
        _why_predicted=next(filter(None, (row.why_predicted for row in ordered)), ""),
    )


def _fill(
    rows: dict[str, ScanRow],
    found: Mapping[str, ModelLike],
    settings: Settings,
    journal: Journal,
    dispatcher: Dispatcher | None,
    report: Report,
) -> None:
    def keep(name: str, version: str, row: ScanRow) -> None:
        rows[name] = row
        journal.add(name, asdict(replace(row, stamp=version)), lasting=not row.over_ceiling)
        report(name, len(rows) / len(found))

    try:
        for name, source in found.items():
            stop_if_cancelled()
            try:
                model = load_model(source)
                version = stamp(model)
                if journal.rows.get(name, {}).get("stamp") == version:
                    rows[name] = ScanRow.from_json(journal.rows[name])
                    continue
                if dispatcher:
                    packed = PackedModel.of(model)
            except Exception as error:  # not journalled: missing weights may be there next time
                rows[name] = ScanRow.failed(error, Status.UNREADABLE)
                continue
            if dispatcher:
                dispatcher.submit(packed, partial(keep, name, version))
            else:
                keep(name, version, examine(model, settings))
        if dispatcher:
            dispatcher.finish()
    except BaseException as error:
        if dispatcher:
            dispatcher.abandon(error)
        raise
