"""Runs the model as it is, to learn who can run it and whether a fault survives being looked at."""

from dataclasses import dataclass

from oxinb.analyses.layers.pieces import is_random
from oxinb.errors import OxinbError
from oxinb.execution.difference import difference
from oxinb.execution.runner import Runner
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs

ISOLATE = "oxinb.isolate(model) finds the nodes that are to blame."


@dataclass(frozen=True)
class Whole:
    """`cause` says why the provider fell back. `repeats` is false where a second run gives other values."""

    engine: Engine
    outputs: Outputs
    cause: str
    repeats: bool


def run_whole(engine: Engine, model: Model, fed: Inputs, *, fallback: bool) -> Whole:
    try:
        with Runner(engine, model, fed.shapes, fallback=fallback) as runner:
            outputs = runner.run(fed.feeds)[0]
            repeats = True
            if any(map(is_random, model._copy.proto.graph.node)):
                again = runner.run(fed.feeds)[0]
                repeats = not any(difference(outputs[name], again[name]).error for name in outputs)
    except (RuntimeFailure, WorkerLost) as error:
        stage = getattr(error, "stage", "")
        remedy = "" if stage == "placement" else fed.hint() if engine.runs_on == CPU else ISOLATE
        raise OxinbError(f"{error} {remedy}".strip()) from error
    cause = runner.engine.fell_back or ""
    refused = cause and not engine.fell_back and "oxinb.place()" not in cause
    return Whole(runner.engine, outputs, f"{cause} {ISOLATE}" if refused else cause, repeats)
