"""`oxinb scan`."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from oxinb.analyses.scan.scan import DEFAULT_SECONDS, scan
from oxinb.cli.common import BAD_INPUT, CHECK_FAILED, FINE, INTERRUPTED, Commands, command, deliver, with_output_options
from oxinb.errors import OxinbError
from oxinb.runtime.providers import DIRECTML

_JOBS = range(1, 62)  # Windows allows a pool no more
_SHOWN = ("model", "status", "source", "fallbacks", "cause", "cpu_ms", "directml_ms", "passed", "detail")


def add_commands(commands: Commands) -> None:
    added = command(commands, "scan", _scan, "Place many models, and rank the causes of fallback across them.")
    added.add_argument("models", nargs="+", metavar="FOLDER", help="a folder, or several folders and models")
    added.add_argument("--compare", action="store_true", help="also time each model, and compare its outputs")
    added.add_argument("--observe", action="store_true", default=None, help="ask DirectML, or exit 2")
    added.add_argument("--predict", dest="observe", action="store_false", help="do not ask DirectML")
    added.add_argument("--provider", default=DIRECTML, help="the adapter, such as directml:1")
    added.add_argument("--seconds", type=float, default=DEFAULT_SECONDS, help="of timing for each side and model")
    added.add_argument("--resume", metavar="FILE", help="keep finished rows there, and go on from those that it has")
    where = added.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="processes on this machine")
    where.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    added.add_argument(
        "--fail-on-fallback", action="store_true", help="exit 1 if a CPU node does real work, or a model is not placed"
    )
    with_output_options(added)


def _scan(options: argparse.Namespace) -> int:
    settings = {name: getattr(options, name) for name in ("compare", "observe", "provider", "seconds", "resume")}
    with _executor(options) as executor:
        run = scan(options.models if options.models[1:] else options.models[0], executor=executor, **settings)
    deliver(run, options, run.causes.drop(columns="detail"), run.table.filter(_SHOWN))
    if run.interrupted:
        return BAD_INPUT if run._stopped else INTERRUPTED
    return CHECK_FAILED if options.fail_on_fallback and run.table["fallbacks"].ne(0).any() else FINE


def _executor(options: argparse.Namespace) -> AbstractContextManager[Any]:
    if options.scheduler:
        try:
            from distributed import Client

            return Client(options.scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
        except ImportError as error:
            raise OxinbError("--scheduler needs Dask. Install oxinb with its extra: oxinb[dask].") from error
        except (OSError, ValueError) as error:
            raise OxinbError(f"No Dask scheduler answers at '{options.scheduler}': {error}") from error
    if options.jobs not in _JOBS:
        raise OxinbError(f"--jobs is from {_JOBS[0]} to {_JOBS[-1]}; not {options.jobs}.")
    if options.jobs == 1:
        return nullcontext()
    return ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
