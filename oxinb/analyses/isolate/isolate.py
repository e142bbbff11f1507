"""`isolate`: shrinks a model that goes wrong to the fewest nodes that still do."""

import base64
import io
from contextlib import suppress
from typing import Any

import numpy as np

from oxinb.analyses.isolate.bug_report import describe
from oxinb.analyses.isolate.bundle import Bundle
from oxinb.analyses.isolate.faults import Examiner, FedModel, Symptom
from oxinb.analyses.isolate.result import Isolation
from oxinb.analyses.isolate.shrinker import Shrinker
from oxinb.backends.registry import execution_for
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.steps import with_later_steps
from oxinb.execution.workload import Workload
from oxinb.graph.graph import FileNode
from oxinb.model.inputs.given import Given, own_sets
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry
from oxinb.model.model import Model, ModelLike, graph_of, load_model
from oxinb.paths import sparing
from oxinb.results.findings import context
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.failures import Stage, WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike
from oxinb.runtime.session import plain_form_note
from oxinb.wording import listing, quoted


@sparing()
def isolate(
    model: ModelLike,
    provider: ProviderLike = DIRECTML,
    inputs: Given = None,
    shapes: Shapes | None = None,
    *,
    tolerance: float | None = None,
    seed: int = 0,
    steps: int | None = None,
    carry: Carry = None,
) -> Isolation:
    """Shrink a model that fails, crashes, hangs or gives wrong values to the fewest nodes that still do.

    Values are wrong when they are further than `tolerance` from the CPU's, as in `compare`.
    Of several sets of inputs, the first that shows a fault is used. Those of a model's `steps` count too.
    Inputs that are not given are generated from `seed`. It never falls back: an absent provider is an error.
    """
    if not isinstance(provider, str | Provider):
        raise OxinbError(f"isolate takes one provider, such as 'directml'; not {provider!r}.")
    model = load_model(model)
    judge = Judge.of(model, tolerance)
    workload = with_later_steps(graph_of(model), _workload(model, inputs, shapes, seed, steps, carry))
    with open_experiment(model, workload, provider) as experiment:
        (engine,), graph, sets = experiment.engines, graph_of(model), experiment.workload.sets
        if engine.fell_back:
            raise OxinbError(
                f"Nothing was tested, because {execution_for(engine.provider).title} cannot be used. {engine.fell_back}"
            )
        examiner, unchecked = Examiner(engine, judge), []
        experiment.report("Trying the whole model", 0)
        for number, fed in enumerate(sets, 1):
            first = examiner.examine(whole := FedModel(engine.declare(graph, fed.shapes), fed.feeds))
            cpu_failed = first and engine.runs_on == CPU and first.kind != Symptom.VALUES
            cpu_runs = not cpu_failed and examiner.on_cpu(whole) is not None
            if not cpu_runs:
                unchecked.append(number)
            if first:
                break
        about: dict[str, Any] = {"model": model.name, "provider": engine.provider.label, "total": len(graph.nodes)}
        notes = list(filter(None, [plain_form_note(whole.graph)]))
        if random := sorted(examiner.random_outputs):
            notes.append(f"Not compared, because the model makes them random: {quoted(random)}.")
        if first is None:
            if unchecked:
                which = f" for input {listing(unchecked)} of {len(sets):,}" if len(sets) > 1 else ""
                notes.append(f"The values were not checked{which}, because the CPU cannot run the model.")
            notes += (finding.words() for finding in context(sets[0].table))
            return Isolation(**about, provenance=Provenance.of([engine]), notes=tuple(notes), _nodes=model.nodes[:0])

        if fed.step:
            notes.append(f"The fault first shows in step {fed.step}, on the state that the CPU has there.")
        elif len([other for other in sets if not other.step]) > 1:
            notes.append(f"Of {len(sets):,} sets of inputs, number {number:,} is the first that shows a fault.")
        if not cpu_runs:
            hint = fed.hint() if first.stage is Stage.RUN or engine.provider.pin else ""
            notes.append(f"The CPU cannot run the model, so the model or its inputs may be at fault. {hint}".strip())
        shrinker = Shrinker(examiner, (whole, first), cpu_runs, seed, experiment.report)
        found = shrinker.shrunk((whole, first)) if shrinker.repeats(whole) else (whole, first)
        generated = len(fed.generated) == len(fed.rows) and found[0] is whole and not fed.step
        (reproducer, fault), own_weights, own_data = shrinker.disguised(found, generated=generated)
        message = describe(fault, engine, {node.id: node.name for node in graph.file_nodes.values()})
        opinion = examiner.opinion(reproducer, fault)
        bundle = Bundle.of(model._derive(reproducer.graph.edit(), "reproducer.onnx"), reproducer, fault, examiner)
        if plain_form_note(reproducer.graph):  # so the script's own CPU cannot give them
            bundle.settings["expected"] = {name: _as_base64(fault.expected[name]) for name in fault.wrong}
        return Isolation(
            **about,
            provenance=Provenance.of([engine]),
            at_fault=opinion.at_fault if opinion else None,
            fault=fault.kind.value,
            message=f"{message} {opinion.text}" if opinion else message,
            has_weights=own_weights,
            has_data=own_data,
            trials=examiner.trials,
            notes=(*notes, *shrinker.notes),
            _nodes=table_of(FileNode, (graph.file_nodes[node.name] for node in reproducer.graph.nodes)),
            _bundle=bundle,
        )


def _as_base64(value: Any) -> str | None:
    """Encode an array of numbers as an .npy file in base64. None for any other value."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return None
    np.save(stream := io.BytesIO(), value, allow_pickle=False)
    return base64.b64encode(stream.getvalue()).decode()


def _workload(
    model: Model, inputs: Given, shapes: Shapes | None, seed: int, steps: int | None, carry: Carry
) -> Workload:
    """Build the workload, going on after a crash or a hang in the search for inputs: that is to be isolated.

    The search remembers each one, so it happens at most once for a set of inputs.
    """
    for _ in own_sets(graph_of(model), inputs, shapes):
        with suppress(WorkerLost):
            return Workload.of(model, inputs, shapes, seed, steps=steps, carry=carry)
    return Workload.of(model, inputs, shapes, seed, steps=steps, carry=carry)
