"""The commands about one model: place, compare and advise."""

import argparse
import sys

import oxinb
from oxinb.advice.fix import COSTS
from oxinb.backends.directml.probes import ADAPTER_TYPES
from oxinb.cli.common import CHECK_FAILED, FINE, Commands, deliver, model_command
from oxinb.model.inputs.given import first_set
from oxinb.model.inputs.request import InputRequest, shapes_of
from oxinb.model.model import Model, graph_of
from oxinb.runtime.providers import CPU, DIRECTML


def add_commands(commands: Commands) -> None:
    each = model_command(commands, "place", _place, "Show which nodes DirectML takes, and which fall to the CPU.")
    each.add_argument("--pin", action="store_true", help="declare the inputs with these shapes")
    each.add_argument("--provider", default=DIRECTML, help="the adapter, such as directml:1")
    each.add_argument("--observe", action="store_true", default=None, help="ask DirectML, or exit 2")
    each.add_argument("--predict", dest="observe", action="store_false", help="do not ask DirectML")
    each.add_argument("--adapter-types", nargs="*", choices=ADAPTER_TYPES, help="predict for an adapter with these")
    each.add_argument("--target", help="predict for oxionnx, basic, basic-1.0 to basic-1.3, or a CSV or JSON file")
    each.add_argument("--fail-on-fallback", action="store_true", help="exit 1 if a CPU node does real work")

    each = model_command(commands, "compare", _compare, "Time the providers, and compare their outputs.")
    each.add_argument("--provider", action="append", help="repeat it; the first is the reference (cpu, directml)")
    each.add_argument("--seconds", type=float, default=5, help="per provider (5)")
    each.add_argument("--tolerance", type=float)
    each.add_argument("--no-fallback", action="store_true", help="exit 2 where the CPU would stand in")
    each.add_argument("--check", action="store_true", help="exit 1 unless every output was tested and agrees")

    each = model_command(commands, "advise", _advise, "Try the fixes that fit the model, and verify each.")
    each.add_argument("--output", "-o", metavar="FILE", help="save the best model")
    each.add_argument("--allow", type=_words, action="extend", default=[], metavar=",".join(COSTS))
    each.add_argument("--keep-dynamic", action="append", default=[], metavar="DIMENSION", help="do not pin it")
    each.add_argument("--provider", default=DIRECTML, help="the adapter, such as directml:1")
    each.add_argument("--seconds", type=float, default=1, help="of timing per candidate (1)")
    each.add_argument("--tolerance", type=float)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").lower().split()


def _place(options: argparse.Namespace) -> int:
    model = oxinb.load(options.model)
    own = first_set(graph_of(model), options.inputs)
    InputRequest(graph_of(model), own, dict(options.shape))  # says so if they contradict each other
    placement = oxinb.place(
        model,
        shapes={**dict(options.shape), **shapes_of(own)},
        pin=options.pin,
        observe=options.observe,
        provider=options.provider,
        adapter_types=options.adapter_types,
        target=options.target,
    )
    deliver(placement, options, placement.causes.drop(columns="detail"))
    return CHECK_FAILED if options.fail_on_fallback and len(placement.causes) else FINE


def _compare(options: argparse.Namespace) -> int:
    run = oxinb.compare(
        options.model,
        options.provider or (CPU, DIRECTML),
        inputs=options.inputs,
        shapes=dict(options.shape),
        seconds=options.seconds,
        tolerance=options.tolerance,
        fallback=not options.no_fallback,
    )
    latency = run.latency[["provider", "ran_on", "create_ms", "first_ms", "median_ms", "low_ms", "high_ms"]]
    errors = run.errors[["provider", "output", "max_abs", "cosine", "nan", "inf", "error", "tolerance", "passed"]]
    deliver(run, options, latency, errors)
    return CHECK_FAILED if options.check and not run.passed else FINE


def _advise(options: argparse.Namespace) -> int:
    model = oxinb.load(options.model)
    if options.output:
        model._check_not_own(options.output)
    advice = oxinb.advise(
        model,
        allow=options.allow,
        provider=options.provider,
        shapes=dict(options.shape),
        inputs=options.inputs,
        keep_dynamic=options.keep_dynamic,
        seconds=options.seconds,
        tolerance=options.tolerance,
    )
    columns = ["candidate", "status", "cpu_nodes", "directml", "median_ms", "speedup", "why"]
    deliver(advice, options, advice.table[columns])
    if options.output:
        Model.save(advice.best, options.output)
        note = f"\nSaved {options.output}. {advice.best._saving_note(options.output)}"
        print(note.rstrip(), file=sys.stderr if options.json else sys.stdout)
    return FINE
