"""`isolate`: shrinks a model that goes wrong to the fewest nodes that still do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from oxinb.activity import Report
from oxinb.analyses.isolate import privacy
from oxinb.analyses.isolate.bug_report import describe
from oxinb.analyses.isolate.bundle import Bundle
from oxinb.analyses.isolate.bypass import bypassed
from oxinb.analyses.isolate.faults import Case, Examiner, Fault, Symptom
from oxinb.analyses.isolate.parts import Parts
from oxinb.analyses.isolate.result import Isolation
from oxinb.analyses.isolate.search import shrink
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
from oxinb.model.model import Model, ModelLike, graph_of, load
from oxinb.paths import sparing
from oxinb.results.findings import context
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike
from oxinb.wording import listing, quoted

_TRIES = 3  # for a fault that does not show every time
_USUAL_TRIALS = 12

Found = tuple[Case, Fault]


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
    model = load(model)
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
            first = examiner.examine(whole := Case(engine.declare(graph, fed.shapes), fed.feeds))
            cpu_failed = first and engine.runs_on == CPU and first.kind != Symptom.VALUES
            cpu_runs = not cpu_failed and examiner.on_cpu(whole) is not None
            unchecked += [] if cpu_runs else [number]
            if first:
                break
        about: dict[str, Any] = {"model": model.name, "provider": engine.provider.label, "total": len(graph.nodes)}
        notes = []
        if random := sorted(examiner.random_outputs):
            notes.append(f"Not compared, because the model makes them random: {quoted(random)}.")
        if first is None:
            if unchecked:
                which = f" for input {listing(unchecked)} of {len(sets):,}" if len(sets) > 1 else ""
                notes.append(f"The values were not checked{which}, because the CPU cannot run the model.")
            notes += (each.words() for each in context(sets[0].table))
            return Isolation(**about, provenance=Provenance.of([engine]), notes=tuple(notes), _nodes=model.nodes[:0])

        if fed.step:
            notes.append(f"The fault first shows in step {fed.step}, on the state that the CPU has there.")
        elif len([each for each in sets if not each.step]) > 1:
            notes.append(f"Of {len(sets):,} sets of inputs, number {number:,} is the first that shows a fault.")
        if not cpu_runs:
            notes.append(
                f"The CPU cannot run the model, so the model or its inputs may be at fault. {fed.hint()}".strip()
            )
        shrinker = _Shrinker(examiner, (whole, first), cpu_runs, seed, experiment.report)
        found = shrinker.shrunk((whole, first)) if shrinker.repeats(whole) else (whole, first)
        generated = len(fed.generated) == len(fed.rows) and found[0] is whole and not fed.step
        (case, fault), own_weights, own_data = shrinker.disguised(found, generated=generated)
        message = describe(fault, engine, {each.id: each.name for each in graph.file_nodes.values()})
        opinion = examiner.opinion(case, fault)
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
            _nodes=table_of(FileNode, (graph.file_nodes[node.name] for node in case.graph.nodes)),
            _bundle=Bundle.of(model._derive(case.graph.edit(), "reproducer.onnx"), case, fault, examiner),
        )


def _workload(
    model: Model, inputs: Given, shapes: Shapes | None, seed: int, steps: int | None, carry: Carry
) -> Workload:
    """A crash or a hang in the search for inputs is what is to be isolated. Each happens once: it is remembered."""
    for _ in own_sets(graph_of(model), inputs, shapes):
        with suppress(WorkerLost):
            return Workload.of(model, inputs, shapes, seed, steps=steps, carry=carry)
    return Workload.of(model, inputs, shapes, seed, steps=steps, carry=carry)


class _Shrinker:
    """Accepts a smaller model only if it shows the fault that the whole did."""

    def __init__(self, examiner: Examiner, whole: Found, cpu_runs: bool, seed: int, report: Report) -> None:
        self._examiner, self._fault, self._cpu_runs, self._seed, self._report = (
            examiner,
            whole[1],
            cpu_runs,
            seed,
            report,
        )
        self._at_fault = opinion.at_fault if (opinion := examiner.opinion(*whole)) else None
        self._tries = 1
        self.notes: list[str] = []

    def repeats(self, whole: Case) -> bool:
        if self._fault.kind == Symptom.HANG or self._shown(whole):  # each hang costs the whole time limit
            return True
        self._tries = _TRIES
        if self._shown(whole):
            self.notes.append("The fault does not show every time, so fewer nodes may be enough.")
            return True
        self.notes.append(f"The fault showed once and not in {_TRIES + 1} further tries, so the model was not shrunk.")
        return False

    def shrunk(self, whole: Found) -> Found:
        parts = Parts(*whole, self._examiner, self._seed)
        tried: dict[frozenset[int], bool] = {}
        smallest = whole

        def fails(chosen: Sequence[int]) -> bool:
            nonlocal smallest
            if (key := frozenset(chosen)) not in tried:
                case = parts.case(key)
                found = self._shown(case) if case else None
                tried[key] = found is not None and parts.matters(key, found[1])
                if found and tried[key]:  # the search never goes back to a larger set
                    smallest = found
            return tried[key]

        chosen = shrink(parts.neighbours(), fails) if parts.nodes else []
        if smallest is whole and chosen and not fails(chosen):
            self.notes.append("The fault vanished whenever the model was cut, so it was not shrunk.")
        elif len(chosen) == 1 and (inner := next(filter(None, map(self._shown, parts.bodies(chosen[0]))), None)):
            return self.shrunk(inner)
        # Other arithmetic could give other wrong values, so only what has an error to go by is rewired.
        elif self._fault.kind != Symptom.VALUES and (
            short := next(filter(None, map(self._shown, bypassed(smallest[0]))), None)
        ):
            return self.shrunk(short)
        return smallest

    def disguised(self, found: Found, *, generated: bool) -> tuple[Found, bool, bool]:
        """With random weights and inputs, as far as the fault survives; and whether the user's are left in it."""
        graph, feeds = privacy.stripped(found[0].graph), found[0].feeds
        found = Case(graph, feeds), found[1]
        own_weights, own_data = any(True for _ in privacy.weights(graph.proto)), bool(feeds) and not generated
        if own_data and (made := privacy.random_feeds(feeds, self._seed)) and (shown := self._shown(Case(graph, made))):
            found, own_data = shown, False
        other = privacy.with_random_weights(graph, self._seed) if own_weights else None
        if other and (shown := self._shown(Case(other, found[0].feeds))):
            found, own_weights = shown, False
        return found, own_weights or privacy.has_other_weights(graph.proto), own_data

    def _shown(self, case: Case) -> Found | None:
        trials, values = self._examiner.trials, self._fault.kind == Symptom.VALUES
        self._report(f"Trying {len(case.graph.main_nodes):,} of the nodes", trials / (trials + _USUAL_TRIALS))
        for _ in range(self._tries):
            fault = self._examiner.examine(case, values=values)
            if fault and fault.signature == self._fault.signature:
                # What the CPU could run before and cannot now was broken here.
                broken = self._cpu_runs and not values and self._examiner.on_cpu(case) is None
                # Cutting can hide one side's fault and bring out another of the other side's.
                opinion = self._examiner.opinion(case, fault) if self._at_fault else None
                return None if broken or (opinion and opinion.at_fault not in (None, self._at_fault)) else (case, fault)
        return None
