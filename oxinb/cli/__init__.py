"""The `oxinb` command. Exit codes: 0 fine, 1 a check that was asked for failed, 2 bad input."""

import argparse
import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata

from oxinb.cli import machine, models, scan, survey
from oxinb.cli.common import BAD_INPUT, INTERRUPTED, check_outputs
from oxinb.errors import OxinbError
from oxinb.paths import sparing
from oxinb.remedies import Audience, reworded
from oxinb.wording import printable

_PIPE_CLOSED = 141  # as a shell reports it


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, unknown = parser.parse_known_args(argv)
    if unknown and "passes_options_on" not in options:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.unknown = unknown
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows code page cannot hold every node name
    try:
        with sparing(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"oxinb: {printable(str(message))}", file=sys.stderr)
            check_outputs(options)
            code = int(options.command(options))
        sys.stdout.flush()
        return code
    except OSError as error:
        # The reader has had enough, as `head` does. Windows reports that as an invalid argument.
        if error.errno != (errno.EINVAL if sys.platform == "win32" else errno.EPIPE) or error.filename:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        return _PIPE_CLOSED
    except OxinbError as error:
        print(f"oxinb: {printable(reworded(str(error), Audience.COMMAND))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="oxinb", description="See how an ONNX model runs on DirectML.")
    parser.add_argument("--version", action="version", version=f"oxinb {metadata.version('oxinb')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (machine, models, scan, survey):
        group.add_commands(commands)
    return parser
