"""What the commands share: exit codes, options, and printing a result."""

import argparse
import os
import re
import textwrap
from collections.abc import Callable
from typing import TypeAlias

import pandas as pd

from oxinb.errors import OxinbError
from oxinb.paths import check_replaceable, user_path
from oxinb.remedies import Audience
from oxinb.results.result import Result
from oxinb.wording import printable, shorten

FINE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], does: str
) -> argparse.ArgumentParser:
    # Abbreviations would stop working when a flag is added.
    added = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
    added.set_defaults(command=run)
    return added


def model_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], does: str
) -> argparse.ArgumentParser:
    added = command(commands, name, run, does)
    added.add_argument("model", help="a file, a folder, sample:NAME, hf://ORG/REPO or a path in one")
    added.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="x=1x3x48x192, or batch=4",
    )
    added.add_argument(
        "--inputs",
        action="append",
        metavar="PATH|PROMPT",
        help=".npy, .npz, a test_data_set folder, pictures, sound, a prompt, or a file with a prompt or a chat",
    )
    return with_output_options(added)


def with_output_options(added: argparse.ArgumentParser) -> argparse.ArgumentParser:
    added.add_argument("--all", action="store_true", help="print every finding, not only the main five")
    added.add_argument("--json", action="store_true", help="print the findings and tables as JSON")
    added.add_argument("--save", metavar="FILE", help="save the result, for oxinb.load_run")
    added.add_argument("--charts", metavar="FOLDER", help="save the charts there")
    added.add_argument("--format", choices=("png", "svg", "pdf"), default="png", help="of the charts")
    added.add_argument("--tables", metavar="FOLDER", help="save the tables there, as CSV")
    added.add_argument("--report", metavar="FILE", help="write an HTML report")
    return added


def _shape(text: str) -> tuple[str, tuple[int, ...] | int]:
    name, _, sizes = text.rpartition("=")
    words = re.split(r"\s*[x×*,]\s*", sizes.lower().strip(" []()").rstrip(","))  # noqa: RUF001
    if not name.strip() or not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not like x=1x3x48x192 (an input) or batch=4 (a dimension)")
    return name.strip(), tuple(map(int, words)) if len(words) > 1 else int(words[0])


def check_outputs(options: argparse.Namespace) -> None:
    """Before the work, as far as it is known by then what it reads."""
    files = [
        user_path(each) for flag in ("save", "report", "output", "resume") if (each := getattr(options, flag, None))
    ]
    check_replaceable(*files)
    if len(set(map(os.path.realpath, files))) < len(files):
        raise OxinbError("Two of the outputs have the same file name, so one would replace the other.")


def _cell(value: object) -> object:
    """Fit a text into a column: a sentence keeps its start, and a name its end too."""
    if not isinstance(value, str):
        return value
    return textwrap.shorten(value, 80, placeholder="…") if len(value.split()) > 5 else shorten(value, 60)


def deliver(result: Result, options: argparse.Namespace, *tables: pd.DataFrame) -> None:
    if options.json:
        print(result._json(Audience.COMMAND))
    else:
        print(printable(result._text(Audience.COMMAND, whole=options.all)))
        for table in (each for each in tables if len(each)):
            cells = table.head(30).map(_cell)
            print("\n" + printable(cells.to_string(index=False, float_format="{:.4g}".format, na_rep="-")))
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
