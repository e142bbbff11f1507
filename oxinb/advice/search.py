"""Tries the fixes, alone and combined."""

from collections.abc import Collection, Hashable

from oxinb.advice import catalogue
from oxinb.advice.candidate import Candidate
from oxinb.advice.cure.cure import cured
from oxinb.advice.fix import Case, Fix
from oxinb.advice.verification import Checked, OnDevice, Outcome, Verifier
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.runtime.failures import WorkerLost, retried

_MOST_PASSES = 3  # one fix can uncover the need for another


class Search:
    """`tried` has every candidate, the original first, each checked once however it was reached."""

    def __init__(self, verifier: Verifier, original: Candidate, keep: frozenset[str]) -> None:
        self._verifier, self._keep, self._report = verifier, keep, verifier.experiment.report
        self.original = verifier.check(original)
        self.tried: dict[Hashable, Checked] = {_key(original): self.original}
        self._cases: dict[Checked, Case] = {}
        self._steps: dict[tuple[Checked, str], Checked | None] = {}

    def run(self, allow: Collection[str]) -> list[Checked]:
        """A fix that is not allowed is tried once too, so that the user sees what allowing it would bring."""
        allowed = [fix for fix in catalogue.COSTLY if fix.cost in allow]
        for fix in (*catalogue.EXACT, catalogue.FORESEEN, *allowed):
            self._step(self.original, fix)
        exact = cured(self._verifier, self._with_exact_fixes(self.original), self._check)
        if (step := self._step(exact, catalogue.BY_CHANCE)) and not step.objection:
            exact = step
        combined = exact
        for fix in catalogue.COSTLY:
            self._with_costly_fix(exact, fix)
        for fix in allowed:
            combined = self._with_costly_fix(combined, fix)
        return list(self.tried.values())

    def _with_costly_fix(self, start: Checked, fix: Fix) -> Checked:
        step = self._step(start, fix)
        if step is None or step.cpu.objection:
            return start
        step = self._with_exact_fixes(step)
        return start if _breaks(start, step) else step

    def _with_exact_fixes(self, current: Checked) -> Checked:
        for _ in range(_MOST_PASSES):
            before = current
            for fix in catalogue.EXACT:
                step = self._step(current, fix)
                if step and not _breaks(current, step):
                    current = step
            if current is before:
                break
        resorts = {OnDevice.FAILS: catalogue.ON_FAILURE, OnDevice.DIFFERS: catalogue.ON_WRONG_VALUES}
        for fix in resorts.get(current.on_directml, ()):
            change = fix.propose(self._case(current))
            if change and (step := self._checked(current, fix, change)).on_directml == OnDevice.AGREES:
                return step
        return current

    def _case(self, start: Checked) -> Case:
        case = Case(start.candidate, start.candidate.provider, start.placement, self._verifier.fed, self._keep)
        self._cases = {start: self._cases.get(start, case)}  # only the latest: each holds a copy of the model
        return self._cases[start]

    def _step(self, start: Checked, fix: Fix) -> Checked | None:
        if (start, fix.name) not in self._steps:
            self._steps[start, fix.name] = self._attempt(start, fix)
        return self._steps[start, fix.name]

    def _attempt(self, start: Checked, fix: Fix) -> Checked | None:
        try:
            change = retried(lambda: fix.propose(self._case(start)))
            return self._checked(start, fix, change) if change else None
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

    def _checked(self, start: Checked, fix: Fix, change: Change) -> Checked:
        return self._check(start.candidate._changed(fix, change))

    def _check(self, candidate: Candidate) -> Checked:
        if _key(candidate) not in self.tried:
            self._report(f"Checking {candidate._label}", len(self.tried) / (len(self.tried) + 4))
            self.tried[_key(candidate)] = self._verifier.check(candidate)
        return self.tried[_key(candidate)]


def _key(candidate: Candidate) -> Hashable:
    return graph_of(candidate).digest, candidate.provider, candidate._on_cpu


def _breaks(before: Checked, after: Checked) -> bool:
    return bool(after.cpu.objection or (after.objection and not before.objection))
