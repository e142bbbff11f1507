"""Times the steps that the providers have taken, in loops inside the worker."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from oxinb.analyses.compare.generators import Generators
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judging.difference import difference
from oxinb.graph.values import Array
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.session import Change, DoesNotFit, Outputs

_MOST_PASSES, _SAME = 200, 1e-2
_COPIED, _ON_DEVICE = "ms", "on_device_ms"


@dataclass
class StepTimer:
    """A language model is fed the `forced` tokens, and any other follows the `script`.

    `random` outputs, and those of the providers that are `wrong` anyway, need not repeat themselves.
    """

    experiment: Experiment
    generators: Generators
    script: Sequence[Change]
    forced: Sequence[int]
    random: Collection[str]
    wrong: Collection[str]
    notes: list[str] = field(default_factory=list)
    _ends: dict[str, Outputs] = field(default_factory=dict)

    def measure(self, runs: list[tuple[ProviderRun, int]], seconds: float) -> dict[str, dict[str, Array]]:
        """By label and column, each step's median over the passes. `runs` come with their numbers of steps."""
        ways = [(run, steps, columns) for run, steps in runs for columns in self._columns(run)]
        times = defaultdict[int, list[Array]](list)
        for group in [[at] for at in range(len(ways))] if self.experiment.one_at_a_time else [[*range(len(ways))]]:
            start = time.monotonic()
            for number in range(_MOST_PASSES):
                if number and time.monotonic() - start > seconds * len(group):
                    break
                for at in list(group):
                    self.experiment.report("Timing the steps", 0)
                    run, steps, columns = ways[at]
                    if (found := self._pass(run, steps, _ON_DEVICE in columns)) is None:
                        group.remove(at)
                    else:
                        times[at].append(found)
            for at in group:
                self.generators.rest(ways[at][0])
        medians: dict[str, dict[str, Array]] = {run.label: {} for run, _ in runs}
        for at, passes in times.items():
            run, _, columns = ways[at]
            medians[run.label] |= dict.fromkeys(columns, np.median(passes[1:] or passes, axis=0))
        return medians

    def _columns(self, run: ProviderRun) -> list[tuple[str, ...]]:
        """For each way to keep the state, the columns that get its time."""
        if not run.engine.execution.keeps_values_on_device:
            return [(_COPIED,)]
        return [(_COPIED, _ON_DEVICE)] if self.generators.never_copies(run) else [(_COPIED,), (_ON_DEVICE,)]

    def _pass(self, run: ProviderRun, steps: int, on_device: bool) -> Array | None:
        """None where it fails, or where leaving the state on the device changes the outputs."""
        session, workload = self.generators.session(run), self.experiment.workload
        try:
            run.engine.host.call("rest")
            if (state := workload.state).tokens:
                found = session.generate(state, workload.first.feeds, steps, forced=self.forced, on_device=on_device)
                ms, last = found.ms, {state.logits: np.array(found.tokens)}
            else:
                ms, last = session.time_steps(self.script[:steps], list(state.carry.values()) * on_device)
        except (RuntimeFailure, WorkerLost, DoesNotFit):
            return None
        plain = self._ends.setdefault(run.label, last)
        gaps = (difference(plain[name], last[name], local=False).error for name in last if name not in self.random)
        if on_device and run.label not in self.wrong and any(each > _SAME for each in gaps):
            self.notes.append(f"On '{run.label}' the outputs change when the state stays on the device.")
            return None
        return ms
