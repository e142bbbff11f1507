"""`layer_errors`: compares every tensor of a model between providers."""

import numbers
from collections.abc import Sequence
from dataclasses import replace

from oxinb.analyses.layers.lockstep import Lockstep, Pass
from oxinb.analyses.layers.result import LayerErrors
from oxinb.analyses.layers.two_files import ORIGINAL, changed_tensors
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import STAND_IN
from oxinb.execution.experiment import Experiment, open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.precision import Precision
from oxinb.execution.steps import with_later_steps
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry
from oxinb.model.model import ModelLike, graph_of, load_model
from oxinb.paths import sparing
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike
from oxinb.wording import count


@sparing()
def layer_errors(
    model: ModelLike,
    providers: Sequence[ProviderLike] = (CPU, DIRECTML),
    inputs: Given = None,
    shapes: Shapes | None = None,
    *,
    isolated: bool = False,
    tolerance: float | None = None,
    memory: float = 400e6,
    fallback: bool = True,
    seed: int = 0,
    steps: int | None = None,
    carry: Carry = None,
    original: ModelLike | None = None,
) -> LayerErrors:
    """Compare each tensor on each provider with that of the first, and find the first node that goes wrong.

    isolated: also feed each node the reference's inputs, which gives the error that it adds by itself.
    memory: about how many bytes of tensors to hold at a time. The other arguments are those of `compare`.
    original: a file of which the model is a changed copy. If the providers agree on the model, the tensors that have
        the same name in both files are compared on the CPU, which finds the node where the two part.
    Of several sets of inputs, all are tried, and the result is that of the worst. A model with state is then
    tried on each step's inputs, as the CPU gets there, up to the first that goes wrong.
    """
    if not (isinstance(memory, numbers.Real) and float(memory) > 0):
        raise OxinbError(f"memory is a number of bytes above 0, such as 400e6; not {memory!r}.")
    model = load_model(model)
    judge = Judge.of(model, tolerance)
    workload = with_later_steps(graph_of(model), Workload.of(model, inputs, shapes, seed, steps=steps, carry=carry))
    with open_experiment(model, workload, providers, fallback=fallback) as experiment:
        number, worst = 1, _run_pass(experiment, 0, judge, float(memory), isolated)
        for index, fed in enumerate(workload.sets[1:], 1):
            if fed.step and worst.has_failure:
                break
            if (found := _run_pass(experiment, index, judge, float(memory), isolated)).badness > worst.badness:
                number, worst = index + 1, found
        on_node = worst.opinion.at_fault if worst.opinion else None
        layers = LayerErrors(
            **experiment.about(worst.engines, workload.sets[number - 1]),
            table=worst.table,
            outputs=worst.outputs,
            _reference=STAND_IN if worst.engines[0].fell_back else worst.engines[0].provider.label,
            _precision=judge.precision.coarsest,
            _finer=dict(judge.precision.finer),
            at_fault=next(filter(None, [*worst.outputs["at_fault"], on_node]), None),
            _node_at_fault=on_node,
            _opinion=worst.opinion.text if worst.opinion else "",
            _absences=worst.absences,
            _notes=(*_which_inputs(workload, number), *worst.notes),
        )
        if original is None or worst.has_failure:
            return layers
        return _against_original(
            graph_of(load_model(original)), layers, experiment, number - 1, tolerance, float(memory)
        )


def _which_inputs(workload: Workload, number: int) -> list[str]:
    """Say which set of inputs the result is for, if there were several. `number` counts from 1."""
    if step := workload.sets[number - 1].step:
        return [f"These are the inputs of step {step}."]
    if len(workload.sets) > 1:
        return [f"Of {len(workload.sets):,} sets of inputs, this is the worst: number {number:,}."]
    return []


def _against_original(
    original: ModelGraph,
    layers: LayerErrors,
    experiment: Experiment,
    index: int,
    tolerance: float | None,
    memory: float,
) -> LayerErrors:
    """Return the result that shows where the changed file parts from the original; or `layers` with a note."""
    changed, cpu = graph_of(experiment.model), Engine.cpu(experiment.engines[0].host)
    precision = Precision(Precision.between(original, changed).coarsest)
    fed, judge = experiment.workload.sets[index], Judge(precision, tolerance)
    table = changed_tensors(original, changed, fed, cpu, judge, memory, experiment.report)
    shared = f"the {count(len(table), 'tensor')} that both files have under one name, on the CPU"
    if not table["passed"].eq(False).any():
        return replace(layers, _notes=(f"It agrees with the original too, on {shared}.", *layers._notes))
    notes = (f"This compares {shared}. The providers show no fault in the changed file by itself.", *layers._notes)
    return replace(layers, table=table, _reference=ORIGINAL, _precision=precision.coarsest, _finer={}, _notes=notes)


def _run_pass(experiment: Experiment, index: int, judge: Judge, memory: float, isolated: bool) -> Pass:
    """Compare every tensor on one set of inputs."""
    sets = experiment.workload.sets
    try:
        return Lockstep(experiment, sets[index], judge).run(memory, isolated=isolated)
    except OxinbError as error:
        if not index:
            raise
        raise OxinbError(f"Input {index + 1} of {len(sets)} cannot be used. {error}") from error
