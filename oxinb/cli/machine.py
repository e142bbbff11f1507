"""The commands about this machine: lab, doctor and setup."""

import argparse
import json

import oxinb
from oxinb import lab
from oxinb.backends.directml.execution import verify_directml, verify_windowsml
from oxinb.backends.plugins.execution import verify_webgpu
from oxinb.cli.common import CHECK_FAILED, FINE, Commands, command
from oxinb.errors import OxinbError
from oxinb.paths import user_path
from oxinb.results.archive import records
from oxinb.rows import rows_of
from oxinb.runtime.addons.record import ADDONS, AddOn
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import WEBGPU, WINDOWSML
from oxinb.wording import count

_CHECKS = {WINDOWSML: verify_windowsml, WEBGPU: verify_webgpu}


def add_commands(commands: Commands) -> None:
    each = command(
        commands, "lab", _lab, "Copy the notebooks to a folder and open JupyterLab, which gets any other option."
    )
    each.add_argument("folder", nargs="?", default="oxinb-notebooks")
    each.set_defaults(passes_options_on=True)
    each.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")

    each = command(commands, "doctor", _doctor, "List the adapters, and prove each with a small model.")
    each.add_argument("--json", action="store_true")
    each.add_argument("--check", action="store_true", help="exit 1 unless DirectML is usable")

    each = command(commands, "setup", _setup, "Set up DirectML on Linux (wine), Windows ML's runtime, or WebGPU.")
    each.add_argument("what", choices=["wine", *ADDONS])
    each.add_argument("--yes", "-y", action="store_true", help="do not ask first")
    each.add_argument("--remove", action="store_true", help="remove the set-up")


def _lab(options: argparse.Namespace) -> int:
    copied = lab.copy_notebooks(folder := user_path(options.folder))
    print(f"Copied {count(len(copied), 'notebook')} to {folder}. Any that were there are left as they are.")
    if not options.copy_only:
        lab.open_lab(folder, options.unknown)
    return FINE


def _doctor(options: argparse.Namespace) -> int:
    table = oxinb.devices()
    if options.json:
        print(json.dumps(records(table), indent=1))
    else:
        for row in rows_of(DeviceRow, table):
            about = (
                row.adapter,
                row.driver and f"driver {row.driver}",
                row.software and "software adapter: its timings say nothing about a GPU",
                row.through_wine and "through Wine",
                row.runtime and f"ONNX Runtime {row.runtime}",
                row.library,
                row.types and f"supports {row.types}",
                row.default and "the default",
            )
            print(f"{row.provider:<11} {'usable' if row.usable else 'not usable. ' + row.why_not}")
            print(f"{'':<11} {', '.join(str(each) for each in about if each)}".rstrip())
        for warning in dict.fromkeys(filter(None, table["warning"])):
            print(f"Warning: {warning}")
    return CHECK_FAILED if options.check and (any(table["warning"]) or not table["default"].any()) else FINE


def _setup(options: argparse.Namespace) -> int:
    if options.what == "wine":
        _set_up_wine(options)
    else:
        _set_up(ADDONS[options.what], options)
    return FINE


def _set_up_wine(options: argparse.Namespace) -> None:
    from oxinb.runtime.wine import setup

    if options.remove:
        print("Removed the Wine set-up." if setup.remove() else "There is no Wine set-up to remove.")
    elif setup.is_ready():
        print("DirectML through Wine is already set up. 'oxinb doctor' checks it.")
    else:
        _ask(setup.describe(), options)
        setup.install(verify_directml)
        print("DirectML through Wine is set up, and its values are right.")


def _set_up(addon: AddOn, options: argparse.Namespace) -> None:
    from oxinb.runtime.addons import setup

    if options.remove:
        print(f"Removed {addon.title}." if setup.remove(addon) else f"{addon.title} is not set up.")
    elif addon.is_current and _works(addon):
        print(f"{addon.title} is already set up. 'oxinb doctor' checks it.")
    else:
        _ask(setup.describe(addon), options)
        print(f"{addon.title} is set up, and its values are right on {setup.install(addon, _CHECKS[addon.name])}.")


def _works(addon: AddOn) -> bool:
    """One that does not is set up again, so that the one command also repairs."""
    try:
        return bool(addon.folder and _CHECKS[addon.name](addon.folder))
    except OxinbError:
        return False


def _ask(plan: str, options: argparse.Namespace) -> None:
    print(plan, flush=True)
    if not (options.yes or _agrees()):
        raise OxinbError("Nothing was installed. Pass --yes to go ahead without being asked.")


def _agrees() -> bool:
    try:
        return input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
