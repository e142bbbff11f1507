"""`isolate`: shrinks a model that goes wrong to the fewest nodes that still do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from oxinb.activity import Report, progress
from oxinb.analyses.isolate import privacy
from oxinb.analyses.isolate.bug_report import describe
from oxinb.analyses.isolate.bundle import Bundle
from oxinb.analyses.isolate.bypass import bypassed
from oxinb.analyses.isolate.faults import HANG, VALUES, Case, Examiner, Fault
from oxinb.analyses.isolate.parts import Parts
from oxinb.analyses.isolate.result import Isolation
from oxinb.analyses.isolate.search import shrink
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.judge import precision_of
from oxinb.execution.workload import working_inputs
from oxinb.graph import walk
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.request import what_was_chosen
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled
from oxinb.wording import quoted

_TRIES = 3  # for a fault that does not show every time
_USUAL_TRIALS = 12

Found = tuple[Case, Fault]


def isolate(
    model: ModelLike,
    provider: ProviderLike = DIRECTML,
    inputs: Given = None,
    shapes: Shapes | None = None,
    *,
    tolerance: float | None = None,
    seed: int = 0,
) -> Isolation:
    """Shrink a model that fails, crashes, hangs or gives wrong values to the fewest nodes that still do.

    Values are wrong when they are further than `tolerance` from the CPU's, as in `compare`.
    Inputs that are not given are generated from `seed`. It never falls back: an absent provider is an error.
    """
    if not isinstance(provider, str | Provider):
        raise OxinbError(f"isolate takes one provider, such as 'directml'; not {provider!r}.")
    model = load(model)
    with suppress(WorkerLost):  # a crash or a hang is what is to be isolated
        working_inputs(model._copy, inputs, shapes, seed)
    fed = working_inputs(model._copy, inputs, shapes, seed)
    with progress() as report:
        report("Starting the worker", 0)
        (engine,) = engines_for(labelled(provider))
        if engine.fell_back:
            raise OxinbError(f"Nothing was tested, because DirectML cannot be used. {engine.fell_back}")
        examiner = Examiner(engine, precision_of(model._copy), tolerance)
        whole = Case(model._copy.pinned(fed.shapes) if engine.provider.pin else model._copy, fed.feeds)
        report("Trying the whole model", 0)
        first = examiner.examine(whole)
        cpu_runs = not (first and engine.runs_on == CPU and first.kind != VALUES) and examiner.on_cpu(whole) is not None
        about: dict[str, Any] = {"model": model.name, "provider": engine.provider.label, "total": len(model._nodes)}
        notes = []
        if examiner.random_outputs:
            notes.append(
                f"Not compared, because the model makes them random: {quoted(sorted(examiner.random_outputs))}."
            )
        if first is None:
            notes += [] if cpu_runs else ["The values were not checked, because the CPU cannot run the model."]
            notes += what_was_chosen(fed.table)
            return Isolation(**about, provenance=Provenance.of([engine]), notes=tuple(notes), _nodes=model.nodes[:0])
        if not cpu_runs:
            notes.append(
                f"The CPU cannot run the model, so the model or its inputs may be at fault. {fed.hint()}".strip()
            )
        hunt = _Hunt(examiner, first, cpu_runs, seed, report)
        found = hunt.shrunk((whole, first)) if hunt.repeats(whole) else (whole, first)
        (case, fault), own_weights, own_data = hunt.disguised(found, generated=not inputs and found[0] is whole)
        ids = [node.name for _, node in walk.nodes(case.copy.proto.graph)]
        names = {key: row["name"] for key, row in model._nodes.items()}
        reproducer = model._derive(case.copy.edit(), "reproducer.onnx")
        return Isolation(
            **about,
            provenance=Provenance.of([engine]),
            fault=fault.kind,
            message=describe(fault, engine, names),
            has_weights=own_weights,
            has_data=own_data,
            trials=examiner.trials,
            notes=(*notes, *hunt.notes),
            _nodes=model.nodes.set_index("id").loc[ids].reset_index(),
            _bundle=Bundle.of(reproducer, case, fault, examiner),
        )


class _Hunt:
    """Accepts a smaller model only if it shows the fault that the whole did."""

    def __init__(self, examiner: Examiner, fault: Fault, cpu_runs: bool, seed: int, report: Report) -> None:
        self._examiner, self._fault, self._cpu_runs, self._seed, self._report = examiner, fault, cpu_runs, seed, report
        self._tries = 1
        self.notes: list[str] = []

    def repeats(self, whole: Case) -> bool:
        if self._fault.kind == HANG or self._shown(whole):  # each hang costs the whole time limit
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
        elif self._fault.kind != VALUES and (
            short := next(filter(None, map(self._shown, bypassed(smallest[0]))), None)
        ):
            return self.shrunk(short)
        return smallest

    def disguised(self, found: Found, *, generated: bool) -> tuple[Found, bool, bool]:
        """With random weights and inputs, as far as the fault survives; and whether the user's are left in it."""
        copy, feeds = privacy.stripped(found[0].copy), found[0].feeds
        found = Case(copy, feeds), found[1]
        own_weights, own_data = any(True for _ in privacy.weights(copy.proto)), bool(feeds) and not generated
        if own_data and (made := privacy.random_feeds(feeds, self._seed)) and (shown := self._shown(Case(copy, made))):
            found, own_data = shown, False
        other = privacy.with_random_weights(copy, self._seed) if own_weights else None
        if other and (shown := self._shown(Case(other, found[0].feeds))):
            found, own_weights = shown, False
        return found, own_weights or privacy.has_other_weights(copy.proto), own_data

    def _shown(self, case: Case) -> Found | None:
        trials, values = self._examiner.trials, self._fault.kind == VALUES
        self._report(f"Trying {len(case.copy.proto.graph.node):,} of the nodes", trials / (trials + _USUAL_TRIALS))
        for _ in range(self._tries):
            fault = self._examiner.examine(case, values=values)
            if fault and fault.signature == self._fault.signature:
                # What the CPU could run before and cannot now was broken here.
                broken = self._cpu_runs and not values and self._examiner.on_cpu(case) is None
                return None if broken else (case, fault)
        return None
