"""Tries fixes, and keeps every candidate that they make."""

from collections.abc import Hashable

from oxinb.advice import catalogue
from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.clock import Clock, Timing
from oxinb.advice.fix import Case, Fix
from oxinb.advice.verification import Checked, OnDevice, Outcome, Verifier
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.runtime.failures import WorkerLost, retried
from oxinb.runtime.providers import CPU

_MOST_PASSES = 3  # one fix can uncover the need for another


class Search:
    """`tried` has every candidate, the original first, each checked once however it was reached.

    One that works is timed at once, if there is a `clock`, so that the search can be stopped anywhere.
    """

    def __init__(self, verifier: Verifier, keep: frozenset[str], budget: Budget, clock: Clock | None) -> None:
        self.verifier, self.budget, self.clock, self._keep = verifier, budget, clock, keep
        self.tried: dict[Hashable, Checked] = {}
        self._cases: dict[Checked, Case] = {}
        self._steps: dict[tuple[Checked, Fix], Checked | None] = {}

    @property
    def timings(self) -> dict[Checked, Timing]:
        return self.clock.timings if self.clock else {}

    def begin(self, doing: str) -> None:
        """Call it before each piece of work."""
        self.budget.stop_if_spent()
        self.verifier.experiment.report(doing, max(self.budget.share_spent, len(self.tried) / (len(self.tried) + 8)))

    def with_costly_fix(self, start: Checked, fix: Fix) -> Checked:
        step = self.step(start, fix)
        if step is None or step.cpu.objection:
            return start
        if graph_of(step.candidate) is not graph_of(start.candidate):  # an option uncovers nothing to fix
            step = self.with_exact_fixes(step)
        return start if _breaks(start, step) else step

    def with_exact_fixes(self, current: Checked) -> Checked:
        for _ in range(_MOST_PASSES):
            before = current
            for fix in catalogue.EXACT:
                step = self.step(current, fix)
                if step and not _breaks(current, step):
                    current = step
            if current is before:
                break
        resorts = {OnDevice.FAILS: catalogue.ON_FAILURE, OnDevice.DIFFERS: catalogue.ON_WRONG_VALUES}
        for fix in resorts.get(current.on_directml, ()):
            change = fix.propose(self.case(current))
            if change and (step := self.check(current.candidate._changed(fix, change))).on_directml == OnDevice.AGREES:
                return step
        return current

    def case(self, start: Checked) -> Case:
        case = Case(start.candidate, start.candidate.provider, start.placement, self.verifier.fed, self._keep)
        self._cases = {start: self._cases.get(start, case)}  # only the latest: each holds a copy of the model
        return self._cases[start]

    def step(self, start: Checked, fix: Fix) -> Checked | None:
        if (start, fix) not in self._steps:
            self.budget.stop_if_spent()
            self._steps[start, fix] = self._attempt(start, fix)
        return self._steps[start, fix]

    def check(self, candidate: Candidate) -> Checked:
        if _key(candidate) not in self.tried:
            self.begin(f"Checking {candidate._label}")
            self.keep(self.verifier.check(candidate))
        return self.tried[_key(candidate)]

    def keep(self, checked: Checked) -> None:
        self.tried[_key(checked.candidate)] = checked
        provider = checked.candidate.provider
        if self.clock and (checked.on_directml == OnDevice.AGREES or provider._kind == CPU):
            adapter = self.verifier.runs.engine_for(provider).adapter
            if not (adapter and adapter.software):  # another runtime may have no more, beside DirectML's GPU
                self.clock.time(checked)

    def _attempt(self, start: Checked, fix: Fix) -> Checked | None:
        try:
            change = retried(lambda: fix.propose(self.case(start)))
            return self.check(start.candidate._changed(fix, change)) if change else None
        except Exception as error:  # the libraries behind the fixes raise in many ways on what they do not support
            why = (
                str(error)
                if isinstance(error, CannotFix | WorkerLost)
                else f"The rewrite failed ({type(error).__name__}: {error})."
            )
            failed = Checked(
                start.candidate._changed(fix, Change("")),
                cpu=Outcome(objection=why, tested=not isinstance(error, WorkerLost)),
            )
            return self.tried.setdefault((fix.name, why), failed)


def _key(candidate: Candidate) -> Hashable:
    return graph_of(candidate).digest, candidate.provider, candidate._on_cpu


def _breaks(before: Checked, after: Checked) -> bool:
    return bool(after.cpu.objection or (after.objection and not before.objection))
