"""`layer_errors`: compares every tensor of a model between providers."""

from collections.abc import Sequence

import pandas as pd

from oxinb.activity import progress
from oxinb.analyses.compare.compare import placement_for
from oxinb.analyses.layers.lockstep import Lockstep
from oxinb.analyses.layers.result import LayerErrors
from oxinb.analyses.layers.whole import run_whole
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.judge import judged, precision_of
from oxinb.execution.workload import working_inputs
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike, labelled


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
    """
    if not (isinstance(memory, int | float) and memory > 0):
        raise OxinbError(f"memory is a number of bytes above 0, such as 400e6; not {memory!r}.")
    model = load(model)
    precision = precision_of(model._copy)
    judged(pd.DataFrame(columns=["type", "error"]), precision, tolerance)  # refuse a bad one before the work
    fed = working_inputs(model._copy, inputs, shapes, seed)
    with progress() as report:
        report("Starting the worker", 0)
        engines = engines_for(labelled(providers))
        with engines[0].host.reserved():
            wholes = []
            for engine in engines:
                report(f"Running the whole model on {engine.provider.label}", 0)
                wholes.append(run_whole(engine, model, fed, fallback=fallback))
            lockstep = Lockstep(model, fed, wholes, quantised=precision == "quantised")
            table = lockstep.table(memory, report, isolated=isolated)
        report("Placing the nodes", 1)
        return LayerErrors(
            model=model.name,
            _model_notes=model.notes,
            provenance=Provenance.of(each.engine for each in wholes),
            table=table,
            outputs=lockstep.outputs(),
            inputs=fed.table,
            placement=placement_for(engines, model, fed),
            _reference="cpu (fallback)" if wholes[0].cause else engines[0].provider.label,
            _precision=precision,
            _absences=tuple(lockstep.absences()),
            _notes=tuple(lockstep.notes()),
        ).with_tolerance(tolerance)
