"""The commands about one model: place, compare and advise."""

import argparse
import sys
from dataclasses import replace
from typing import Any

import oxinb
from oxinb.advice.goal import Goal
from oxinb.advice.move import PERMISSIONS
from oxinb.advice.trial import OnDevice
from oxinb.analyses.side_by_side.regressions import regressions
from oxinb.backends.directml.probes import ADAPTER_TYPES
from oxinb.cli.common import CHECK_FAILED, FINE, Commands, check_outputs, deliver, model_command
from oxinb.execution.stages import workloads_of
from oxinb.execution.workload import TRIALS
from oxinb.model.inputs.given import first_set
from oxinb.model.inputs.request import InputRequest, shapes_of
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, graph_of
from oxinb.results.findings import Kind
from oxinb.results.result import result_or_file
from oxinb.runtime.providers import AT_RUN_TIME, CPU, DIRECTML
from oxinb.wording import printable


def add_commands(commands: Commands) -> None:
    each = model_command(commands, "place", _place, "Show which nodes DirectML takes, and which fall to the CPU.")
    each.add_argument("--pin", action="store_true", help="declare the inputs with these shapes")
    each.add_argument("--provider", default=DIRECTML, help="such as directml:1, directml@windowsml or webgpu")
    each.add_argument("--observe", action="store_true", default=None, help="ask DirectML, or exit 2")
    each.add_argument("--predict", dest="observe", action="store_false", help="do not ask DirectML")
    each.add_argument("--adapter-types", nargs="*", choices=ADAPTER_TYPES, help="predict for an adapter with these")
    each.add_argument("--target", help="predict for oxionnx, basic, basic-1.0 to basic-1.3, or a CSV or JSON file")
    each.add_argument("--fail-on-fallback", action="store_true", help="exit 1 if a CPU node does real work")

    each = model_command(commands, "compare", _compare, "Time the providers, and compare their outputs.")
    each.add_argument("--provider", action="append", help="repeat it; the first is the reference (cpu, directml)")
    each.add_argument("--seconds", type=float, default=5, help="per provider (5)")
    _add_checking(each)
    each.add_argument("--no-fallback", action="store_true", help="exit 2 where the CPU would stand in")
    each.add_argument("--pin", action="store_true", help="declare the inputs with the shapes that are fed, on DirectML")
    fusion = each.add_mutually_exclusive_group()
    fusion.add_argument("--no-fusion", action="store_true", help="turn DirectML's graph fusion off")
    fusion.add_argument("--runtime-fusion", action="store_true", help="fuse a dynamic model too, for each shape fed")
    each.add_argument("--baseline", metavar="FILE", help="exit 1 on a new fallback, wrong outputs or a clear slowdown")
    each.add_argument("--sounds", metavar="FOLDER", help="save each provider's sound there, as WAV")
    each.add_argument("--check", action="store_true", help="exit 1 unless every output was tested and agrees")

    each = model_command(commands, "advise", _advise, "Try the fixes that fit the model, and verify each.")
    each.add_argument("--output", "-o", metavar="FILE", help="save the best model; a folder if it is several")
    each.add_argument("--allow", type=_words, action="extend", default=[], metavar=",".join(PERMISSIONS))
    each.add_argument("--keep-dynamic", action="append", default=[], metavar="DIMENSION", help="do not pin it")
    each.add_argument(
        "--keep-output",
        action="append",
        metavar="NAME[=classes|picture]",
        help="drop the outputs that are not named; reduce this one on the device",
    )
    each.add_argument("--max-length", type=int, metavar="N", help="permit a language model a cache of this length")
    each.add_argument("--goal", choices=list(map(str, Goal)), default=str(Goal.SPEED), help="of the best (speed)")
    each.add_argument("--provider", default=DIRECTML, help="the adapter, such as directml:1")
    each.add_argument("--seconds", type=float, default=1, help="of timing per candidate (1)")
    each.add_argument("--budget", type=float, default=120, help="seconds after which nothing new is tried (120)")
    _add_checking(each)


def _add_checking(command: argparse.ArgumentParser) -> None:
    """Add the options that say how outputs are checked."""
    command.add_argument("--tolerance", type=float)
    command.add_argument("--metric", help="top1, cosine, psnr or spectrum: it decides in place of the tolerance")
    command.add_argument("--threshold", type=float, help="the least value of the metric that passes")
    command.add_argument("--steps", type=int, metavar="N", help="calls in a row, with state carried (4 if it has any)")
    command.add_argument("--carry", type=_pair, action="append", default=[], metavar="INPUT=OUTPUT")
    command.add_argument("--trials", type=int, default=TRIALS, metavar="N", help=f"sets of made-up inputs ({TRIALS})")
    command.add_argument("--seed", type=int, default=0, help="of the made-up inputs (0)")


def _checking(options: argparse.Namespace) -> dict[str, Any]:
    names = ("tolerance", "metric", "threshold", "steps", "trials", "seed")
    return {name: getattr(options, name) for name in names} | {"carry": dict(options.carry) or None}


def _words(text: str) -> list[str]:
    return text.replace(",", " ").lower().split()


def _pair(text: str) -> tuple[str, str]:
    name, _, output = (each.strip() for each in text.partition("="))
    if not (name and output):
        raise argparse.ArgumentTypeError(f"'{text}' is not like state=stateN")
    return name, output


def _kept(model: Model | oxinb.Pipeline, text: str) -> tuple[str, str | None]:
    """An output's name, which may itself have an equals sign, and how it is reduced."""
    name, sign, wish = text.rpartition("=")
    return (name.strip(), wish.strip()) if sign and text not in list(model.outputs["name"]) else (text, None)


def _place(options: argparse.Namespace) -> int:
    model = oxinb.load(options.model)
    placement = oxinb.place(
        model,
        shapes={**dict(options.shape), **_shapes_of_inputs(model, options)},
        pin=options.pin,
        observe=options.observe,
        provider=options.provider,
        adapter_types=options.adapter_types,
        target=options.target,
    )
    deliver(placement, options, placement.causes.drop(columns="detail"))
    return CHECK_FAILED if options.fail_on_fallback and len(placement.causes) else FINE


def _shapes_of_inputs(model: Model | oxinb.Pipeline, options: argparse.Namespace) -> Shapes:
    if isinstance(model, oxinb.Pipeline):
        return (
            shapes_of(workloads_of(model, options.inputs, dict(options.shape)).whole.first.feeds)
            if options.inputs
            else {}
        )
    own = first_set(graph_of(model), options.inputs, dict(options.shape))
    InputRequest(graph_of(model), own, dict(options.shape))  # says so if they contradict each other
    return shapes_of(own)


def _compare(options: argparse.Namespace) -> int:
    baseline = None
    if options.baseline is not None:
        baseline = result_or_file(options.baseline, oxinb.Comparison, "--baseline is a result of compare")
    check_outputs(options)
    named = map(oxinb.Provider, options.provider or (CPU, DIRECTML))
    run = oxinb.compare(
        options.model,
        [
            replace(each, pin=options.pin, fusion=AT_RUN_TIME if options.runtime_fusion else not options.no_fusion)
            if each._kind == DIRECTML
            else each
            for each in named
        ],
        inputs=options.inputs,
        shapes=dict(options.shape),
        seconds=options.seconds,
        fallback=not options.no_fallback,
        **_checking(options),
    )
    latency = run.latency[["provider", "ran_on", "create_ms", "first_ms", "median_ms", "low_ms", "high_ms"]]
    errors = run.errors[["provider", "output", "max_abs", "cosine", "nan", "inf", "error", "tolerance", "passed"]]
    deliver(run, options, latency, errors, run.steps[["provider", "step", "ms", "on_device_ms", "error", "passed"]])
    if options.sounds:
        run.save_sounds(options.sounds)
    found = regressions(baseline, run) if baseline else []
    is_worse = any(each.kind is not Kind.CAVEAT for each in found)
    if baseline:
        lines = [f"{'Worse' if is_worse else 'No worse'} than the baseline.", *(each.text for each in found)]
        print("", *map(printable, lines), sep="\n", file=sys.stderr if options.json else sys.stdout)
    return CHECK_FAILED if is_worse or (options.check and not run.passed) else FINE


def _advise(options: argparse.Namespace) -> int:
    model = oxinb.load(options.model)
    if options.output and isinstance(model, Model):
        model._check_not_own(options.output)
    advice = oxinb.advise(
        model,
        allow=options.allow,
        provider=options.provider,
        shapes=dict(options.shape),
        inputs=options.inputs,
        keep_dynamic=options.keep_dynamic,
        seconds=options.seconds,
        outputs=options.keep_output and dict(_kept(model, each) for each in options.keep_output),
        goal=options.goal,
        max_length=options.max_length,
        budget=options.budget,
        **_checking(options),
    )
    columns = ["candidate", "status", "cpu_nodes", "directml", "median_ms", "speedup", "why"]
    columns[4:4] = ["plugin"] if any(advice.table["plugin"] != OnDevice.UNTESTED) else []
    columns[-1:-1] = [each for each in ("gpu_mb", "file_mb") if options.goal == Goal.MEMORY]
    columns[-1:-1] = ["prompt_ms"] if advice.table["prompt_ms"].notna().any() else []
    columns[:0] = ["stage"] if advice.stages else []
    deliver(advice, options, advice.table[columns])
    if options.output:
        if isinstance(best := advice.best, oxinb.Pipeline) or best.provider.max_length:
            best.save(options.output)
            note = f"\nSaved the folder {options.output}, with the models and a run.py."
        else:
            Model.save(best, options.output)
            note = f"\nSaved {options.output}. {best._saving_note(options.output)}"
        print(note.rstrip(), file=sys.stderr if options.json else sys.stdout)
    return FINE
