"""`compare_models`: is a changed export still right, and is it faster?"""

from collections.abc import Sequence
from dataclasses import replace

from oxinb.analyses.compare.compare import compare_in
from oxinb.analyses.compare.result import Comparison
from oxinb.arguments import amount
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric, MetricLike
from oxinb.execution.judging.precision import Precision
from oxinb.execution.judging.quantised import similarity_metric
from oxinb.execution.workload import TRIALS, Workload
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.inputs.state import Carry
from oxinb.model.io.weights import content_hash
from oxinb.model.model import Model, ModelLike, graph_of, load_model
from oxinb.paths import sparing
from oxinb.placement.place import placement_for
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled
from oxinb.wording import quoted

_BY_SIMILARITY = (
    "The changed file is quantised, so it is judged by its similarity to the original (1 is equal), not value by "
    "value. That can miss a fault in a few small values, which your task's own metric would show."
)


@sparing()
def compare_models(
    original: ModelLike,
    changed: ModelLike,
    providers: Sequence[ProviderLike] = (CPU, DIRECTML),
    inputs: Given = None,
    shapes: Shapes | None = None,
    seconds: float = 5,
    *,
    tolerance: float | None = None,
    metric: MetricLike = None,
    threshold: float | None = None,
    steps: int | None = None,
    carry: Carry = None,
    fallback: bool = True,
    seed: int = 0,
    trials: int = TRIALS,
) -> Comparison:
    """Time both files on each provider, and compare the changed file's outputs with the original's on the CPU.

    The tolerance is 5e-2 for a conversion to float16. A newly quantised output is judged by its similarity.
    The other arguments are those of `compare`, in the original's names and types. `placement` is the changed file's.
    """
    seconds, first = amount("seconds", seconds), load_model(original)
    second = _in_the_names_of(graph_of(first), load_model(changed))
    graphs, by_default = (graph_of(first), graph_of(second)), metric is None and tolerance is None and threshold is None
    workload = Workload.of(first, inputs, shapes, seed, trials, steps, carry)
    similarity = similarity_metric(graphs[1], graphs[0]) if by_default else None
    precision = Precision.between(*graphs, workload.state.carry)
    judge = Judge(precision, tolerance, metric=similarity or Metric.of(metric, threshold))
    chosen, originals = [Provider(CPU, label=f"original on {CPU}")], {}
    for each in labelled(providers):
        pair = [replace(each, label=f"{which} on {each.label}") for which in ("original", "changed")]
        chosen += pair[pair[0].label == chosen[0].label :]
        originals[pair[1].label] = pair[0].label
    with open_experiment(first, workload, chosen, fallback=fallback) as experiment:
        experiment.others = dict.fromkeys(originals, second)
        placement = placement_for(experiment.engines, second, workload.first)
        run = compare_in(experiment, judge, seconds, seed=seed, placement=placement)
    notes = (*run._step_notes, *([_BY_SIMILARITY] if similarity else []))
    name, hashes = f"{second.name} against {first.name}", run._model_hash[:32] + content_hash(graphs[1])[:32]
    return replace(run, model=name, placement=placement, _originals=originals, _step_notes=notes, _model_hash=hashes)


def _in_the_names_of(original: ModelGraph, changed: Model) -> Model:
    """Exporters name things differently. One input or output that is left over on each side is the same."""
    graph, names = graph_of(changed), {}
    for kind, wanted, own in (("input", original.inputs, graph.inputs), ("output", original.outputs, graph.outputs)):
        missing, extra = ([name for name in one if name not in other] for one, other in ((wanted, own), (own, wanted)))
        if len(missing) == len(extra) == 1:
            names[extra[0]] = missing[0]
        elif missing or (extra and kind == "input"):
            raise OxinbError(
                f"The files' {kind}s differ: the original has {quoted(wanted)}, and the other {quoted(own)}."
            )
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)
    in_the_way = {name: walk.fresh_name(name, taken) for name in names.values() if name in taken and name not in names}
    walk.rename_values(proto.graph, names | in_the_way)
    return changed._derive(proto, changed.name)
