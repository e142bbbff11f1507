"""Runs the model as it is, to learn who can run it and whether a fault survives being looked at."""

from dataclasses import dataclass, replace

from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.judging.judge import random_outputs
from oxinb.execution.workload import Workload
from oxinb.graph.tracing import may_be_random
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost, is_over_ceiling
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs


@dataclass(frozen=True)
class WholeRun:
    """A run of the model as it is. `cause` says why the provider fell back; `repeats` is false if it is random."""

    engine: Engine
    outputs: Outputs
    cause: str
    repeats: bool


def run_whole(experiment: Experiment, engine: Engine, fed: Inputs) -> WholeRun:
    """Run the model on one engine, twice if it may be random. Raises OxinbError if it fails."""
    experiment.report(f"Running the whole model on {engine.provider.label}", 0)
    try:
        with replace(experiment, workload=Workload([fed])) as alone:  # one session at a time
            run = alone.start(engine)
            outputs = run.outputs or run.run(fed.feeds)
            graph = graph_of(alone.model)
            random = may_be_random(graph) and random_outputs(graph, outputs, run.run(fed.feeds))
    except (RuntimeFailure, WorkerLost) as error:
        if is_over_ceiling(error):
            raise
        may_be_the_inputs = not isinstance(error, RuntimeFailure) or error.may_come_of_inputs
        remedy = fed.hint() if engine.runs_on == CPU and may_be_the_inputs else ""
        raise OxinbError(f"{error} {remedy}".strip()) from error
    return WholeRun(run.engine, outputs, run.cause, not random)
