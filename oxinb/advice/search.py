"""Searches for the best candidate: first one that is right, then the most expected gain for each second.

It knows no move by name and runs nothing itself.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Protocol

from oxinb.activity import OutOfTime
from oxinb.advice import ranking
from oxinb.advice.budget import Budget
from oxinb.advice.goal import Goal
from oxinb.advice.move import QUANTISED, Move, Role
from oxinb.advice.trial import OnDevice, Trial
from oxinb.execution.statistics import NOISE_BAND

_SLOWER = 1.1  # a move that makes a call this many times as long is not built on
_MOST_REMEDIES = 48
_UNTIMED_MARGIN = 1.5  # how many times as fast as expected a move may well turn out, until it has been timed once
# A verification is not put off if it takes no longer than this, or than this share of the budget.
_QUICK_SECONDS, _CHEAP_SHARE = 3, 0.1
_FIRST_SHARE = 0.25  # the first gain may take longer, so that an interrupt has something to give


class Evaluator(Protocol):
    """What the search needs to have done to models. `trials` has each candidate once, the original first."""

    @property
    def trials(self) -> Sequence[Trial]: ...

    def attempt(self, start: Trial, moves: Sequence[Move], cures: Sequence[Move] = ()) -> Trial | None:
        """Apply the `moves` that fit, then any `cures` that are foreseen, and try the result. None if none fits."""

    def verify(self, trial: Trial) -> None:
        """Check a trial on the other inputs, sizes and branches."""

    def get_third_opinion(self, trial: Trial) -> None:
        """Get a third opinion on a faulty trial, which may show that it was right."""

    def gain(self, trial: Trial, move: Move) -> float: ...

    def seconds_to_verify(self, trial: Trial) -> float: ...


class Urgency(IntEnum):
    """How soon a task is tried; the lowest first."""

    CURE = 0  # nothing works yet
    GAIN = 1  # it is allowed, and expected to beat the best
    CHANCE = 2  # it is allowed, and not expected to beat the best
    SHOW = 3  # it is only for the table


@dataclass(frozen=True)
class Task:
    """A move to try on `start`.

    speed: what is expected of the result, as one over its cost for the goal.
    later: the speed moves that may follow it.  fault: for a remedy, the trial whose cure it is part of.
    """

    start: Trial
    move: Move
    role: Role
    speed: float
    later: tuple[Move, ...] = ()
    fault: Trial | None = None
    depth: int = 0
    is_fallback: bool = False  # it stands in for a rejected move, and is tried only if it is allowed

    @property
    def seconds(self) -> float:
        """About how long it will take."""
        return self.move.cost * self.start.seconds


class Search:
    """Chooses what to try next, until the budget is spent. A later `run` goes on from there.

    `start` is the original, with the changes that every candidate must have.
    """

    def __init__(self, evaluator: Evaluator, moves: Sequence[Move], start: Trial, goal: Goal = Goal.SPEED) -> None:
        self._evaluator, self._moves, self.start, self.goal = evaluator, moves, start, goal
        self._cures = self._moves_with(Role.CURE)
        self._tasks: list[Task] = []
        self._origins: dict[Trial, Task] = {}  # the task that made each trial
        self._cures_by_fault: dict[Trial, list[Trial]] = {}
        self._extended: set[Trial] = set()
        self._remedied: set[Trial] = set()
        self._gain_ratios: dict[str, float] = {}  # by move: its best measured speed, divided by the expected one
        self._cured_start: Trial | None = None  # `start` after its cures
        self.allow: frozenset[str] = frozenset()

    def run(self, allow: Collection[str], budget: Budget) -> None:
        """Search until the budget is spent.

        The first cure is tried and verified whatever the budget, and so is a best that needs no permission.
        """
        self.allow = frozenset(allow)
        try:
            if not self.has_begun:
                self._cure_first()
            while True:
                with suppress(OutOfTime), budget.enforced():
                    while budget.left and self._step(budget):
                        pass
                    if budget.seconds and (leader := self._leader()):  # its trial began in time, so it has the grace
                        self._verify(leader)
                leader = self._leader(
                    lambda trial: trial.is_verified or not trial.permissions or trial is self._cured_start
                )
                if not leader or leader.is_verified:
                    break
                self._verify(leader)
        except KeyboardInterrupt:
            budget.interrupted = True

    @property
    def best(self) -> Trial | None:
        """The best trial that is verified and allowed. None if there is none that works."""
        return self._leader(lambda trial: trial.is_verified)

    @property
    def unfinished(self) -> list[tuple[Urgency, Task]]:
        """The tasks that are left, in the order in which they would be tried."""
        leader = self._leader()
        ranked = [(rank, task) for task in self._tasks if (rank := self._rank(task, leader))]
        return [(Urgency(int(rank[0])), task) for rank, task in sorted(ranked, key=lambda pair: pair[0])]

    @property
    def has_begun(self) -> bool:
        """True once the first cure is finished; an interrupt can come before that."""
        return self._cured_start is not None

    def is_allowed(self, trial: Trial) -> bool:
        return self.allow >= trial.permissions

    def _moves_with(self, role: Role) -> tuple[Move, ...]:
        return tuple(move for move in self._moves if role in move.role)

    def _leader(self, counts: Callable[[Trial], object] = lambda _: True) -> Trial | None:
        """Return the best allowed trial that has not gone wrong, of those that `counts`. It may be unverified."""
        asked = set(self.start.candidate.fixes)
        trials = (trial for trial in self._evaluator.trials if asked <= {*trial.candidate.fixes})
        working = [trial for trial in trials if not trial.objection and self.is_allowed(trial) and counts(trial)]
        return ranking.choose(working, self.goal)

    def _cure_first(self) -> None:
        """Try all foreseen cures together, and queue the first tasks."""
        start, evaluator = self.start, self._evaluator
        cured = evaluator.attempt(start, (), self._cures) or start
        applied = [move for move in self._cures if move.name in cured.candidate.fixes and cured is not start]
        if _does_harm(start, cured):  # one of them is at fault, so each is kept only if it does no harm
            cured = start
            for move in applied:
                step = evaluator.attempt(cured, [move])
                cured = step if step and not _does_harm(cured, step) else cured
        self._cured_start, speed_moves = cured, self._moves_with(Role.SPEED)
        alone = (*(applied if applied[1:] else ()), *self._moves_with(Role.ALONE))
        self._tasks += (Task(start, move, Role.ALONE, 0) for move in alone if evaluator.gain(start, move))
        self._origins[cured] = origin = Task(start, Move("", lambda _: None), Role.CURE, 1, speed_moves)
        self._add_speed_moves(cured, origin)  # even if it is faulty: a change for speed can cure too
        self._add_follow_ups(cured, origin)
        if self.goal.cost(cured) > self.goal.cost(start) * _SLOWER:
            self._add_speed_moves(start, origin)
        for trial in (start, cured):
            if self._evaluator.seconds_to_verify(trial) < _QUICK_SECONDS:
                self._verify(trial)

    def _step(self, budget: Budget) -> bool:
        """Verify the leader, try the next task, or verify another trial. False if nothing is left to do."""
        has_gained = bool((best := self.best) and best.permissions)
        tasks = (ranked for ranked in self.unfinished if _may_begin(*ranked, budget, has_gained=has_gained))
        urgency, task = next(tasks, (Urgency.SHOW, None))
        if (leader := self._leader()) and not leader.is_verified:
            needed = self._evaluator.seconds_to_verify(leader)
            is_first = leader is not self.start and not has_gained
            is_cheap = needed <= max(_QUICK_SECONDS, (_FIRST_SHARE if is_first else _CHEAP_SHARE) * budget.seconds)
            is_due = not task or urgency > Urgency.GAIN or self._needs_the_rest(leader, budget.left - task.seconds)
            if is_cheap or is_due:
                self._verify(leader)
                return True
        if task:
            with budget.enforced(with_grace=urgency <= Urgency.GAIN):
                self._try(task)
            return True
        for trial in self._evaluator.trials:
            if trial.awaits_verification and self._evaluator.seconds_to_verify(trial) <= budget.left:
                self._verify(trial)
                return True
        return False

    def _needs_the_rest(self, leader: Trial, seconds: float) -> bool:
        """True if the leader must be verified now, because only these seconds would be left after the next task.

        An exact one is verified in the end whatever the budget. So it gives way to a gain that is not, and the
        original gives way to any.
        """
        gains = (task for urgency, task in self.unfinished if urgency <= Urgency.GAIN)
        gives_way = leader is self.start or any(task.move.permission or task.start.permissions for task in gains)
        return self._evaluator.seconds_to_verify(leader) > seconds and bool(leader.permissions or not gives_way)

    def _rank(self, task: Task, leader: Trial | None) -> tuple[float, ...] | None:
        """Return a task's sort key, which starts with its Urgency. None for a task that is needless."""
        is_allowed = self.is_allowed(task.start) and self.allow >= {task.move.permission} - {""}
        if self._is_needless(task, is_allowed, leader):
            return None
        # One file is worth more than a cure that needs a permission, and the nearest fault comes first.
        order = (bool(task.move.permission), -task.depth) if task.fault else ()
        works = leader and not (leader.stays_on_cpu or leader.needs_remedy)
        if is_allowed and task.fault and not task.fault.permissions and not works:
            return Urgency.CURE, 0, *order
        gain = task.speed * self._gain_ratios.get(task.move.name, 1) / self._speed(leader) - 1
        margin = NOISE_BAND if task.move.name in self._gain_ratios else _UNTIMED_MARGIN
        # While the CPU leads, a move that does not reach it may still be a step towards one that does.
        is_hopeless = works and leader and leader.ms > 0 and self.goal is Goal.SPEED and (1 + gain) * margin < 1
        gain_per_second = gain / max(task.seconds, 1e-3) if gain > 0 else gain
        if is_allowed and task.role is not Role.ALONE and not is_hopeless:
            return Urgency.GAIN if gain > 0 else Urgency.CHANCE, -gain_per_second, *order
        return Urgency.SHOW, gain <= 0, not is_allowed, -gain_per_second, *order

    def _is_needless(self, task: Task, is_allowed: bool, leader: Trial | None) -> bool:
        """True if its fault is cured already, or if it is not allowed and would show nothing new.

        What is not allowed is tried only where that shows what one more permission would bring.
        """
        cures = [cure for cure in self._cures_by_fault.get(task.fault or task.start, ()) if not cure.objection]
        if task.role is not Role.ALONE and any(self.is_allowed(cure) or not is_allowed for cure in cures):
            return True
        if task.fault:
            return not (self.is_allowed(task.fault) and task.start.needs_remedy)
        if task.move.permission in QUANTISED and self.goal is Goal.SPEED and not is_allowed:
            return True
        shown = (self.start, self._cured_start, leader, leader and leader.parent)
        return not is_allowed and (task.is_fallback or task.start not in shown)

    def _speed(self, trial: Trial | None) -> float:
        """Return one over the trial's cost: as measured, or else as expected."""
        if trial and self.goal.cost(trial) > 0:
            return 1 / self.goal.cost(trial)
        return self._origins[trial].speed or 1 if trial in self._origins else 1

    def _try(self, task: Task) -> None:
        """Run a task, learn from its gain, and queue what follows from it."""
        cures = self._cures if task.role is Role.SPEED else ()
        trial = self._evaluator.attempt(task.start, [task.move], cures)
        self._tasks.remove(task)
        if trial is None or (trial in self._origins and not (trial.cpu.objection or task.role is Role.SPEED)):
            return
        if task.role is Role.SPEED and not trial.objection and self.goal.cost(task.start) * self.goal.cost(trial) > 0:
            self._gain_ratios[task.move.name] = max(
                self._gain_ratios.get(task.move.name, 0), self._speed(trial) / (task.speed or 1)
            )
        self._add_follow_ups(trial, task)
        if self._evaluator.seconds_to_verify(trial) < _QUICK_SECONDS:  # while its session is open
            self._verify(trial)

    def _verify(self, trial: Trial) -> None:
        """Verify a trial that still needs it. If it turns out faulty, queue its remedies."""
        if trial.awaits_verification:
            try:
                self._evaluator.verify(trial)
            finally:  # a fault may have shown before the work was stopped
                if trial.objection and (origin := self._origins.get(trial)):
                    self._add_follow_ups(trial, origin)

    def _add_follow_ups(self, trial: Trial, origin: Task) -> None:
        """Add the tasks that a trial calls for: remedies if it needs one, and else further speed."""
        self._origins[trial] = origin
        if origin.role is Role.ALONE:
            return
        if trial.objection and trial.cpu.tested and origin.move.fallback and not origin.start.objection:
            self._tasks.append(replace(origin, move=origin.move.fallback, is_fallback=True))
        # A change for speed of a faulty model has only the fault that it had.
        if trial.needs_remedy and not (origin.role is Role.SPEED and origin.start.objection):
            self._add_remedies(trial, origin)
        if trial.is_faulty:
            self._evaluator.get_third_opinion(trial)
        if origin.fault and not trial.needs_remedy and not trial.objection and trial.on_directml is not OnDevice.UNUSED:
            self._cures_by_fault.setdefault(origin.fault, []).append(trial)
            self._cured_start = (
                trial if origin.fault is self._cured_start and not trial.permissions else self._cured_start
            )
        # A move that needs a permission may pay only with the next. Another form of the arithmetic must win by itself.
        slowest = self.goal.cost(origin.start) * (_SLOWER if origin.move.permission else 1 / NOISE_BAND)
        if not trial.objection and not (origin.role is Role.SPEED and self.goal.cost(trial) > slowest):
            self._add_speed_moves(trial, origin)

    def _add_remedies(self, trial: Trial, origin: Task) -> None:
        """Queue every remedy that fits a faulty trial."""
        if trial in self._remedied or trial.candidate._is_rounded or len(self._remedied) >= _MOST_REMEDIES:
            return
        self._remedied.add(trial)
        task = replace(origin, start=trial, role=Role.REMEDY, fault=origin.fault or trial, depth=origin.depth + 1)
        speed = self._speed(trial)
        self._tasks += (
            replace(task, move=move, speed=speed)
            for move in self._moves_with(Role.REMEDY)
            if self._evaluator.gain(trial, move)
        )

    def _add_speed_moves(self, trial: Trial, origin: Task) -> None:
        """Queue the speed moves that come after the one which made this trial, so each combination comes once."""
        if trial in self._extended:
            return
        self._extended.add(trial)
        speed = 0 if trial.objection else self._speed(trial)
        for at, move in enumerate(origin.later):
            if gain := self._evaluator.gain(trial, move):
                self._tasks.append(Task(trial, move, Role.SPEED, speed * gain, origin.later[at + 1 :]))


def seconds_for(tasks: Iterable[Task]) -> float:
    """Estimate the time of some tasks. Of a trial's remedies, the first takes most of it."""
    return math.fsum({(task.start, task.fault or task.move): task.seconds for task in tasks}.values())


def _may_begin(urgency: Urgency, task: Task, budget: Budget, *, has_gained: bool) -> bool:
    """True if there is time to begin a task.

    A cure always begins. So does an expected gain that is a single trial, or the only hope.
    """
    if urgency is Urgency.CURE or (urgency is Urgency.GAIN and (task.move.cost < 2 or not has_gained)):
        return True
    return budget.has_room_for(task.seconds, with_grace=urgency is Urgency.GAIN)


def _does_harm(before: Trial, after: Trial) -> bool:
    """True if a change has made the model wrong, or has made one that worked go wrong on its provider."""
    return bool(after.cpu.objection or (after.objection and not before.objection)) and after is not before
