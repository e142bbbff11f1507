"""`oxinb survey`."""

import argparse

from oxinb.analyses.survey.result import opened
from oxinb.analyses.survey.survey import DEFAULT_OPSETS, DEFAULT_SECONDS, DEFAULT_SIZES, DEFAULT_TYPES, survey
from oxinb.cli.common import FINE, INTERRUPTED, Commands, check_outputs, command, deliver, with_output_options
from oxinb.runtime.providers import DIRECTML


def add_commands(commands: Commands) -> None:
    added = command(commands, "survey", _survey, "run one-operator models on DirectML and on the CPU")
    added.add_argument("operators", nargs="*", help="ONNX's names; by default all")
    added.add_argument("--types", nargs="+", default=DEFAULT_TYPES, metavar="TYPE", help="such as float16 int8")
    added.add_argument("--opsets", nargs="+", type=int, default=DEFAULT_OPSETS, metavar="N")
    added.add_argument("--sizes", nargs="+", type=int, default=DEFAULT_SIZES, metavar="N", help="in elements")
    added.add_argument("--provider", default=DIRECTML, help="directml, or directml:1 for another adapter")
    added.add_argument("--seconds", type=float, default=DEFAULT_SECONDS, help="of timing for each side and row")
    added.add_argument("--resume", metavar="FILE", help="keep finished rows there, and go on from those that it has")
    added.add_argument("--hunt", type=int, metavar="N", help="try N random models instead; it can hang a driver")
    added.add_argument("--seed", type=int, default=0, help="of the hunt")
    added.add_argument("--open", metavar="FILE", help="show a saved survey, and run nothing")
    added.add_argument("--since", metavar="FILE", help="show what changed since that saved survey")
    with_output_options(added)


def _survey(options: argparse.Namespace) -> int:
    older = opened(options.since) if options.since else None
    check_outputs(options)
    settings = {name: getattr(options, name) for name in ("types", "opsets", "sizes", "provider", "seconds", "resume")}
    if options.hunt is not None:
        found = survey(options.operators or None, hunt=options.hunt, seed=options.seed, **settings)
        deliver(found, options, found.faults[["case", "op", "outcome", "warned"]])
        return INTERRUPTED if found.interrupted else FINE
    run = opened(options.open) if options.open else survey(options.operators or None, **settings)
    if options.save:  # first, and always the survey itself: it is what took the time
        run.save(options.save)
        options.save = None
    if older:
        changes = run.changes_since(older)
        deliver(changes, options, changes.table)
    else:
        ahead = run.crossovers.dropna().astype({"crossover": int})
        deliver(run, options, run.faults, ahead.sort_values(["crossover", "speedup"], ascending=[True, False]))
    return INTERRUPTED if run.interrupted and not options.open else FINE
