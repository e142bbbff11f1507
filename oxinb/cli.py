"""The `oxinb` command. Exit codes: 0 fine, 1 a check that was asked for failed, 2 bad input."""

import argparse
import io
import json
import re
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import pandas as pd

import oxinb
from oxinb import lab
from oxinb.errors import OxinbError
from oxinb.results.archive import records
from oxinb.results.result import Result
from oxinb.runtime.devices import verify_directml
from oxinb.runtime.probes import ADAPTER_TYPES
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, shorten

FINE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, unknown = parser.parse_known_args(argv)
    if unknown and options.command is not _lab:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.jupyter_options = unknown
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows code page cannot hold every node name
    try:
        return int(options.command(options))
    except OxinbError as error:
        print(f"oxinb: {_printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="oxinb", description="See how an ONNX model runs on DirectML.")
    parser.add_argument("--version", action="version", version=f"oxinb {metadata.version('oxinb')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], does: str) -> argparse.ArgumentParser:
        # Abbreviations would stop working when a flag is added.
        added = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        added.set_defaults(command=run)
        return added

    def model_command(name: str, run: Callable[[argparse.Namespace], int], does: str) -> argparse.ArgumentParser:
        added = command(name, run, does)
        added.add_argument("model", help="a path, sample:NAME or hf://ORG/REPO/PATH")
        added.add_argument(
            "--shape",
            type=_shape,
            action="append",
            default=[],
            metavar="NAME=SIZES",
            help="x=1x3x48x192, or batch=4",
        )
        added.add_argument("--json", action="store_true", help="print the findings and tables as JSON")
        added.add_argument("--save", metavar="FILE", help="save the result, for oxinb.load_run")
        added.add_argument("--charts", metavar="FOLDER", type=Path, help="save the charts there")
        added.add_argument("--format", choices=("png", "svg", "pdf"), default="png", help="of the charts")
        added.add_argument("--tables", metavar="FOLDER", type=Path, help="save the tables there, as CSV")
        added.add_argument("--report", metavar="FILE", type=Path, help="write an HTML report")
        return added

    each = command("lab", _lab, "Copy the notebooks to a folder and open JupyterLab, which gets any other option.")
    each.add_argument("folder", nargs="?", type=Path, default=Path("oxinb-notebooks"))
    each.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")

    each = command("doctor", _doctor, "List the adapters, and prove DirectML on each.")
    each.add_argument("--json", action="store_true")
    each.add_argument("--check", action="store_true", help="exit 1 unless DirectML is usable")

    each = command("setup", _setup, "Set up DirectML on Linux, through Wine.")
    each.add_argument("what", choices=["wine"])
    each.add_argument("--yes", "-y", action="store_true", help="do not ask first")
    each.add_argument("--remove", action="store_true", help="remove the set-up")

    each = model_command("place", _place, "Show which nodes DirectML takes, and which fall to the CPU.")
    each.add_argument("--pin", action="store_true", help="declare the inputs with these shapes")
    each.add_argument("--provider", default=DIRECTML, help="the adapter, such as directml:1")
    each.add_argument("--observe", action="store_true", default=None, help="ask DirectML, or exit 2")
    each.add_argument("--predict", dest="observe", action="store_false", help="do not ask DirectML")
    each.add_argument("--adapter-types", nargs="*", choices=ADAPTER_TYPES, help="predict for an adapter with these")
    each.add_argument("--fail-on-fallback", action="store_true", help="exit 1 if a CPU node does real work")

    each = model_command("compare", _compare, "Time the providers, and compare their outputs.")
    each.add_argument("--provider", action="append", help="repeat it; the first is the reference (cpu, directml)")
    each.add_argument("--seconds", type=float, default=5, help="per provider (5)")
    each.add_argument("--tolerance", type=float)
    each.add_argument("--no-fallback", action="store_true", help="exit 2 where the CPU would stand in")
    each.add_argument("--check", action="store_true", help="exit 1 unless every output was tested and agrees")
    return parser


def _shape(text: str) -> tuple[str, tuple[int, ...] | int]:
    name, _, sizes = text.rpartition("=")
    words = re.split(r"\s*[x×*,]\s*", sizes.lower().strip(" []()").rstrip(","))  # noqa: RUF001
    if not name.strip() or not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not like x=1x3x48x192 (an input) or batch=4 (a dimension)")
    return name.strip(), tuple(map(int, words)) if len(words) > 1 else int(words[0])


def _lab(options: argparse.Namespace) -> int:
    copied = lab.copy_notebooks(options.folder)
    print(f"Copied {count(len(copied), 'notebook')} to {options.folder}. Any that were there are left as they are.")
    if not options.copy_only:
        lab.open_lab(options.folder, options.jupyter_options)
    return FINE


def _doctor(options: argparse.Namespace) -> int:
    table = oxinb.devices()
    if options.json:
        print(json.dumps(records(table), indent=1))
    else:
        for row in table.to_dict("records"):
            about = (
                row["adapter"],
                row["driver"] and f"driver {row['driver']}",
                row["software"] and "software adapter: its timings say nothing about a GPU",
                row["through_wine"] and "through Wine",
                row["runtime"] and f"ONNX Runtime {row['runtime']}",
                row["types"] and f"supports {row['types']}",
                row["default"] and "the default",
            )
            print(f"{row['provider']:<11} {'usable' if row['usable'] else 'not usable. ' + row['why_not']}")
            print(f"{'':<11} {', '.join(filter(None, about))}".rstrip())
    return CHECK_FAILED if options.check and not table["default"].any() else FINE


def _setup(options: argparse.Namespace) -> int:
    from oxinb.runtime.wine import setup

    if options.remove:
        print("Removed the Wine set-up." if setup.remove() else "There is no Wine set-up to remove.")
    elif setup.is_ready():
        print("DirectML through Wine is already set up. 'oxinb doctor' checks it.")
    else:
        print(setup.describe())
        if not (options.yes or _agrees()):
            raise OxinbError("Nothing was installed. Pass --yes to go ahead without being asked.")
        setup.install(verify_directml)
        print("DirectML through Wine is set up, and its values are right.")
    return FINE


def _agrees() -> bool:
    try:
        return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _place(options: argparse.Namespace) -> int:
    placement = oxinb.place(
        options.model,
        shapes=dict(options.shape),
        pin=options.pin,
        observe=options.observe,
        provider=options.provider,
        adapter_types=options.adapter_types,
    )
    _deliver(placement, options, placement.causes.drop(columns="detail"))
    return CHECK_FAILED if options.fail_on_fallback and len(placement.causes) else FINE


def _compare(options: argparse.Namespace) -> int:
    run = oxinb.compare(
        options.model,
        options.provider or (CPU, DIRECTML),
        shapes=dict(options.shape),
        seconds=options.seconds,
        tolerance=options.tolerance,
        fallback=not options.no_fallback,
    )
    latency = run.latency[["provider", "ran_on", "create_ms", "first_ms", "median_ms", "low_ms", "high_ms"]]
    errors = run.errors[["provider", "output", "max_abs", "cosine", "nan", "inf", "error", "tolerance", "passed"]]
    _deliver(run, options, latency, errors)
    return CHECK_FAILED if options.check and not run.passed else FINE


def _deliver(result: Result, options: argparse.Namespace, *tables: pd.DataFrame) -> None:
    if options.json:
        print(result.to_json())
    else:
        print(_printable(repr(result)))
        for table in (each for each in tables if len(each)):
            cells = table.head(30).map(lambda cell: shorten(cell, 60) if isinstance(cell, str) else cell)
            print("\n" + _printable(cells.to_string(index=False, float_format="{:.4g}".format, na_rep="-")))
            if len(table) > len(cells):
                print(f"... and {len(table) - len(cells):,} more; --json gives them all.")
    if options.save:
        result.save(options.save)
    if options.charts:
        result.save_charts(options.charts, format=options.format)
    if options.tables:
        result.save_tables(options.tables)
    if options.report:
        result.report(options.report)


def _printable(text: str) -> str:
    """Names come from the user's file, and a terminal would obey their control characters."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
