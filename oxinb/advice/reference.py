"""What the original model answers, for candidates to be checked against."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import onnx

from oxinb.errors import OxinbError
from oxinb.execution.judge import random_outputs
from oxinb.execution.workload import Workload
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs, make_inputs
from oxinb.model.model import Model, graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.session import Outputs, WorkerSession

Example = tuple[Feeds, Outputs]
Run = Callable[[Feeds], Outputs]


@dataclass(frozen=True)
class Reference:
    """`resized` has an example with other dynamic sizes, if the model takes one. `random` names outputs."""

    examples: list[Example]
    resized: list[Example]
    random: list[str]
    from_cpu: bool


@contextlib.contextmanager
def on_cpu(cpu: Engine, model: Model, *, or_evaluator: bool) -> Iterator[tuple[Run, bool]]:
    """A way to run the model, and whether that is the CPU rather than ONNX's reference evaluator."""
    try:
        session = WorkerSession(cpu, graph_of(model))
    except RuntimeFailure as failure:
        if not or_evaluator:
            raise
        yield partial(_evaluate, model, str(failure)), False
        return
    with session:
        yield lambda feeds: session.run(feeds)[0], True


def reference_of(cpu: Engine, model: Model, workload: Workload) -> Reference:
    first, *others = workload.sets
    with on_cpu(cpu, model, or_evaluator=True) as (run, from_cpu):
        try:
            examples = [(first.feeds, outputs := run(first.feeds))]
        except RuntimeFailure as failure:
            raise OxinbError(
                f"No fix can be verified without the original's outputs. {failure} {first.hint()}"
            ) from None
        random = random_outputs(outputs, run(first.feeds))
        resized = []
        for trial in others:
            with contextlib.suppress(RuntimeFailure):
                examples.append((trial.feeds, run(trial.feeds)))
        if feeds := _doubled(model, first):
            with contextlib.suppress(RuntimeFailure):
                resized.append((feeds, run(feeds)))
    return Reference(examples, resized, random, from_cpu)


def _doubled(model: Model, fed: Inputs) -> Feeds | None:
    """Inputs with every dynamic size doubled, which a rewrite that assumed the fed sizes gets wrong."""
    declared = graph_of(model).inputs
    shapes = {
        name: tuple(size if isinstance(dim, int) else 2 * size for dim, size in zip(dims, shape, strict=True))
        for name, shape in fed.shapes.items()
        if (dims := declared[name].dims) is not None
    }
    same = {name: value for name, value in fed.feeds.items() if shapes.get(name) == fed.shapes.get(name)}
    resizable = {name: shape for name, shape in shapes.items() if name not in same}
    try:
        return make_inputs(graph_of(model), same, resizable, seed=0).feeds if resizable else None
    except OxinbError:
        return None


def _evaluate(model: Model, cpu_failure: str, feeds: Feeds) -> Outputs:
    from onnx.reference import ReferenceEvaluator

    try:
        proto = graph_of(model).edit()
        onnx.load_external_data_for_model(proto, str(graph_of(model).weights_folder or ""))
        return dict(zip(graph_of(model).outputs, ReferenceEvaluator(proto).run(None, feeds), strict=True))
    except Exception as error:  # it is plain numpy, and raises whatever that does
        raise RuntimeFailure(f"{cpu_failure} ONNX's reference evaluator cannot run it either ({error}).") from error
