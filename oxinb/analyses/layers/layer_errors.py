"""`layer_errors`: compares every tensor of a model between providers."""

import numbers
from collections.abc import Sequence

from oxinb.analyses.layers.lockstep import Lockstep, Pass
from oxinb.analyses.layers.result import LayerErrors
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import STAND_IN
from oxinb.execution.experiment import Experiment, open_experiment
from oxinb.execution.judging.judge import MEASURE, Judge
from oxinb.execution.workload import Workload
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, load
from oxinb.paths import sparing
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike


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
) -> LayerErrors:
    """Compare each tensor on each provider with that of the first, and find the first node that goes wrong.

    isolated: also feed each node the reference's inputs, which gives the error that it adds by itself.
    memory: about how many bytes of tensors to hold at a time. The other arguments are those of `compare`.
    Of several sets of inputs, all are tried, and the result is that of the worst.
    """
    if not (isinstance(memory, numbers.Real) and float(memory) > 0):
        raise OxinbError(f"memory is a number of bytes above 0, such as 400e6; not {memory!r}.")
    model = load(model)
    judge, workload = Judge.of(model, tolerance), Workload.of(model, inputs, shapes, seed)
    with open_experiment(model, workload, providers, fallback=fallback) as experiment:
        passes = (_pass(experiment, index, judge, float(memory), isolated) for index in range(len(workload.sets)))
        number, worst = max(enumerate(passes, 1), key=lambda each: each[1].badness)
        which = [f"Of {len(workload.sets):,} sets of inputs, this is the worst: number {number:,}."]
        on_node = worst.opinion.at_fault if worst.opinion else None
        return LayerErrors(
            **experiment.about(worst.engines, workload.sets[number - 1]),
            table=worst.table,
            outputs=worst.outputs,
            _reference=STAND_IN if worst.engines[0].fell_back else worst.engines[0].provider.label,
            _precision=judge.precision,
            at_fault=next(filter(None, [*worst.outputs["at_fault"], on_node]), None),
            _node_at_fault=on_node,
            _opinion=worst.opinion.text if worst.opinion else "",
            _measure=MEASURE,
            _absences=worst.absences,
            _notes=(*which[: len(workload.sets) - 1], *worst.notes),
        )


def _pass(experiment: Experiment, index: int, judge: Judge, memory: float, isolated: bool) -> Pass:
    sets = experiment.workload.sets
    try:
        return Lockstep(experiment, sets[index], judge).run(memory, isolated=isolated)
    except OxinbError as error:
        if not index:
            raise
        raise OxinbError(f"Input {index + 1} of {len(sets)} cannot be used. {error}") from error
