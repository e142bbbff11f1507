"""Makes a failing model smaller, and takes the user's data out of it, for as long as its fault shows."""

from collections.abc import Iterable, Sequence

from oxinb.activity import Report
from oxinb.analyses.isolate import privacy
from oxinb.analyses.isolate.bypass import bypassed
from oxinb.analyses.isolate.faults import Examiner, Fault, FedModel, Symptom
from oxinb.analyses.isolate.parts import Parts
from oxinb.analyses.isolate.search import shrink
from oxinb.execution.exposing.tracks import empty_outputs

_TRIES = 3  # for a fault that does not show every time
_USUAL_TRIALS = 12

Found = tuple[FedModel, Fault]


class Shrinker:
    """Looks for smaller models, and accepts one only if it shows the fault that the whole did."""

    def __init__(self, examiner: Examiner, whole: Found, cpu_runs: bool, seed: int, report: Report) -> None:
        self._examiner, self._fault, self._cpu_runs = examiner, whole[1], cpu_runs
        self._seed, self._report = seed, report
        self._at_fault = opinion.at_fault if (opinion := examiner.opinion(*whole)) else None
        self._tries = 1
        self.notes: list[str] = []

    def repeats(self, whole: FedModel) -> bool:
        """Whether the fault shows again. If it does so only sometimes, each later model gets several tries."""
        if self._fault.kind == Symptom.HANG or self._if_fault_shows(whole):  # each hang costs the whole time limit
            return True
        self._tries = _TRIES
        if self._if_fault_shows(whole):
            self.notes.append("The fault does not show every time, so fewer nodes may be enough.")
            return True
        self.notes.append(f"The fault showed once and not in {_TRIES + 1} further tries, so the model was not shrunk.")
        return False

    def shrunk(self, whole: Found) -> Found:
        """Return the smallest model found that shows the fault, with that fault."""
        parts = Parts(*whole, self._examiner, self._seed)
        tried: dict[frozenset[int], bool] = {}
        smallest = whole

        def fails(chosen: Sequence[int]) -> bool:
            nonlocal smallest
            if (key := frozenset(chosen)) not in tried:
                fed = parts.model_of(key)
                found = self._if_fault_shows(fed) if fed else None
                tried[key] = found is not None and parts.matters(key, found[1])
                if found and tried[key]:  # the search never goes back to a larger set
                    smallest = found
            return tried[key]

        chosen = shrink(parts.neighbours(), fails) if parts.nodes else []
        if smallest is whole and chosen and not fails(chosen):
            self.notes.append("The fault vanished whenever the model was cut, so it was not shrunk.")
        elif len(chosen) == 1 and (inner := self._first_faulty(parts.bodies(chosen[0]))):
            return self.shrunk(inner)
        # Other arithmetic could give other wrong values, so only what has an error to go by is rewired.
        elif self._fault.kind != Symptom.VALUES and (short := self._first_faulty(bypassed(smallest[0]))):
            return self.shrunk(short)
        return smallest

    def disguised(self, found: Found, *, generated: bool) -> tuple[Found, bool, bool]:
        """Replace weights and inputs by random ones, as far as the fault survives that.

        Returns the model with its fault, and whether the user's weights, and the user's inputs, are still in it.
        """
        graph, feeds = privacy.stripped(found[0].graph), found[0].feeds
        found = FedModel(graph, feeds), found[1]
        own_weights, own_data = any(True for _ in privacy.weights(graph.proto)), bool(feeds) and not generated
        if (
            own_data
            and (made := privacy.random_feeds(feeds, self._seed))
            and (shown := self._if_fault_shows(FedModel(graph, made)))
        ):
            found, own_data = shown, False
        other = privacy.with_random_weights(graph, self._seed) if own_weights else None
        if other and (shown := self._if_fault_shows(FedModel(other, found[0].feeds))):
            found, own_weights = shown, False
        return found, own_weights or privacy.has_other_weights(graph.proto), own_data

    def _first_faulty(self, models: Iterable[FedModel]) -> Found | None:
        return next(filter(None, map(self._if_fault_shows, models)), None)

    def _if_fault_shows(self, fed: FedModel) -> Found | None:
        """Return the model with its fault, if that is the fault that the whole had."""
        trials, values = self._examiner.trials, self._fault.kind == Symptom.VALUES
        self._report(f"Trying {len(fed.graph.main_nodes):,} of the nodes", trials / (trials + _USUAL_TRIALS))
        for _ in range(self._tries):
            fault = self._examiner.examine(fed, values=values)
            if fault and empty_outputs(fault.expected) and not empty_outputs(self._fault.expected):
                return None  # the cut has made an empty tensor an output, which is a fault of its own
            if fault and fault.signature == self._fault.signature:
                # What the CPU could run before and cannot now was broken here.
                broken = self._cpu_runs and not values and self._examiner.on_cpu(fed) is None
                # Cutting can hide one side's fault and bring out another of the other side's.
                opinion = self._examiner.opinion(fed, fault) if self._at_fault else None
                return None if broken or (opinion and opinion.at_fault not in (None, self._at_fault)) else (fed, fault)
        return None
