"""The results that the explorer has kept, so that going back to a choice costs nothing."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from oxinb.analyses.compare.compare import compare_in
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side.side_by_side import SideBySide, side_by_side
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.workload import TRIALS, Workload
from oxinb.model.model import Model, graph_of
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.widgets.calls import Call
from oxinb.widgets.choice import Choice
from oxinb.wording import listing


def _judged(result: Any, tolerance: float | None) -> Any:
    return result.with_tolerance(tolerance) if hasattr(result, "with_tolerance") else result


class ResultCache:
    def __init__(self) -> None:
        self._placements: dict[Hashable, Placement] = {}
        self._runs: dict[Hashable, tuple[Choice, Comparison]] = {}
        self._analyses: dict[Hashable, dict[str, tuple[Call, Result]]] = {}
        # The same objects each time, because their charts are kept by identity.
        self.judged = lru_cache(64)(_judged)
        self._together = lru_cache(16)(lambda runs, labels: side_by_side(*runs, labels=labels))

    def placement(self, choice: Choice) -> Placement | None:
        return self._placements.get(choice.key(choice.placing))

    def place(self, choice: Choice) -> None:
        if self.placement(choice) is None:
            self._placements[choice.key(choice.placing)] = choice.place.make(choice.model)

    def run(self, choice: Choice) -> Comparison | None:
        return self._runs.get(choice.key(choice.provider), (choice, None))[1]

    def measure(self, choice: Choice) -> None:
        """As `choice.compare()` does, but with the placement that is kept."""
        model, placement = choice.model, self.placement(choice)
        workload = Workload.of(model, choice.inputs, choice.shapes, trials=TRIALS)
        with open_experiment(model, workload, choice.providers) as experiment:
            run = compare_in(experiment, Judge.of(model), choice.seconds, placement=placement)
        self._runs[choice.key(choice.provider)] = choice, run

    def analyses(self, choice: Choice) -> dict[str, tuple[Call, Result]]:
        return self._analyses.setdefault(choice.key(choice.provider), {})

    def analyse(self, choice: Choice, name: str, call: Call) -> None:
        self._analyses[choice.key(choice.provider)] = {**self.analyses(choice), name: (call, call.make(choice.model))}

    def runs_of(self, model: Model, tolerance: float | None) -> dict[str, Comparison]:
        """Those of the model and of its fixed forms, labelled by variant, and by sizes if those differ."""
        kept = [(choice, run) for choice, run in list(self._runs.values()) if choice.first_model is model]
        varying = [name for name in graph_of(model).inputs if len({each.sizes.get(name) for each, _ in kept}) > 1]

        def label(choice: Choice) -> str:
            sizes = listing(f"{name} {list(choice.sizes.get(name, ()))}" for name in varying)
            fix = f" after {choice.origin.name}" if choice.origin else ""
            return choice.provider._default_label + fix + (f", {sizes}" if varying else "")

        return {label(choice): self.judged(run, tolerance) for choice, run in kept}

    def variants(self, model: Model, tolerance: float | None) -> SideBySide | None:
        runs = self.runs_of(model, tolerance)
        return self._together(tuple(runs.values()), tuple(runs)) if len(runs) > 1 else None
