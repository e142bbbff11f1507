"""The search for the best set-up: first one that is right, then the most expected gain for each second.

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
_SURPRISE = 1.5  # how many times as fast as expected a move may well turn out, until it has been timed once
# A verification is not put off if it takes no longer than this, or than this share of the budget.
_QUICK_SECONDS, _CHEAP_SHARE = 3, 0.1
_FIRST_SHARE = 0.25  # the first gain may take longer, so that an interrupt has something to give


class Evaluator(Protocol):
    """`trials` has each candidate once, however it was reached, with the original first."""

    @property
    def trials(self) -> Sequence[Trial]: ...

    def attempt(self, start: Trial, moves: Sequence[Move], cures: Sequence[Move] = ()) -> Trial | None:
        """Make those of `moves` that fit, then any `cures` that are foreseen, and try the result. None if none fits."""

    def verify(self, trial: Trial) -> None:
        """Run it on the other inputs, sizes and branches."""

    def examine(self, trial: Trial) -> None:
        """Get a third opinion on a faulty one, which may show that it was right."""

    def gain(self, trial: Trial, move: Move) -> float: ...

    def seconds_to_verify(self, trial: Trial) -> float: ...


class Urgency(IntEnum):
    CURE = 0
    GAIN = 1
    CHANCE = 2  # it is allowed, and not expected to beat the best
    SHOW = 3  # it is only for the table


@dataclass(frozen=True)
class Task:
    """A move to try on `start`.

    speed: that which is expected of the result, as one over its cost for the goal.
    later: the speed moves that may follow it.  fault: for a remedy, the trial whose cure it is part of.
    """

    start: Trial
    move: Move
    role: Role
    speed: float
    later: tuple[Move, ...] = ()
    fault: Trial | None = None
    depth: int = 0
    is_fallback: bool = False  # which is worth its time only if it is allowed

    @property
    def seconds(self) -> float:
        return self.move.cost * self.start.seconds


class Search:
    """`start` is the original, with the changes that every candidate must have. `run` may be called again."""

    def __init__(self, evaluator: Evaluator, moves: Sequence[Move], start: Trial, goal: Goal = Goal.SPEED) -> None:
        self._evaluator, self._moves, self.start, self.goal = evaluator, moves, start, goal
        self._cures = self._of(Role.CURE)
        self._tasks: list[Task] = []
        self._origins: dict[Trial, Task] = {}
        self._cured: dict[Trial, list[Trial]] = {}  # by fault
        self._extended: set[Trial] = set()
        self._remedied: set[Trial] = set()
        self._luck: dict[str, float] = {}  # by move: its best measured speed, over the expected one
        self._base: Trial | None = None
        self.allow: frozenset[str] = frozenset()

    def run(self, allow: Collection[str], budget: Budget) -> None:
        """Search until the budget is spent. The first cure ignores it, as does verifying that or an exact best."""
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
                if not (
                    leader := self._leader(lambda each: each.is_verified or not each.permissions or each is self._base)
                ):
                    break
                if leader.is_verified:
                    break
                self._verify(leader)
        except KeyboardInterrupt:
            budget.interrupted = True

    @property
    def best(self) -> Trial | None:
        """Of those that are verified. None if nothing works that is allowed."""
        return self._leader(lambda each: each.is_verified)

    @property
    def unfinished(self) -> list[tuple[Urgency, Task]]:
        """What is left, in the order in which it would be tried."""
        leader = self._leader()
        ranked = [(rank, task) for task in self._tasks if (rank := self._rank(task, leader))]
        return [(Urgency(int(rank[0])), task) for rank, task in sorted(ranked, key=lambda each: each[0])]

    @property
    def has_begun(self) -> bool:
        """False if even the first cure was interrupted."""
        return self._base is not None

    def is_allowed(self, trial: Trial) -> bool:
        return self.allow >= trial.permissions

    def _of(self, role: Role) -> tuple[Move, ...]:
        return tuple(each for each in self._moves if role in each.role)

    def _leader(self, counts: Callable[[Trial], object] = lambda _: True) -> Trial | None:
        asked = set(self.start.candidate.fixes)
        working = (each for each in self._evaluator.trials if not each.objection and asked <= {*each.candidate.fixes})
        return ranking.choose([each for each in working if self.is_allowed(each) and counts(each)], self.goal)

    def _cure_first(self) -> None:
        start, evaluator = self.start, self._evaluator
        cured = evaluator.attempt(start, (), self._cures) or start
        made = [each for each in self._cures if each.name in cured.candidate.fixes and cured is not start]
        if _breaks(start, cured):  # one of them is at fault, so each is kept only if it does no harm
            cured = start
            for move in made:
                step = evaluator.attempt(cured, [move])
                cured = step if step and not _breaks(cured, step) else cured
        self._base, speed = cured, self._of(Role.SPEED)
        alone = (*(made if made[1:] else ()), *self._of(Role.ALONE))
        self._tasks += (Task(start, each, Role.ALONE, 0) for each in alone if evaluator.gain(start, each))
        self._origins[cured] = origin = Task(start, Move("", lambda _: None), Role.CURE, 1, speed)
        self._extend(cured, origin)  # even if it is faulty: a change for speed can cure too
        self._follow(cured, origin)
        if self.goal.cost(cured) > self.goal.cost(start) * _SLOWER:
            self._extend(start, origin)
        for trial in (start, cured):
            if self._evaluator.seconds_to_verify(trial) < _QUICK_SECONDS:
                self._verify(trial)

    def _step(self, budget: Budget) -> bool:
        """Do the next piece of work. False if there is none."""
        has_gained = bool((best := self.best) and best.permissions)
        tasks = (each for each in self.unfinished if _is_in_time(*each, budget, has_gained=has_gained))
        urgency, task = next(tasks, (Urgency.SHOW, None))
        if (leader := self._leader()) and not leader.is_verified:
            needed = self._evaluator.seconds_to_verify(leader)
            is_first = leader is not self.start and not has_gained
            is_cheap = needed <= max(_QUICK_SECONDS, (_FIRST_SHARE if is_first else _CHEAP_SHARE) * budget.seconds)
            # An exact one is verified in the end whatever the budget, so no time is set aside for it.
            is_due = not task or urgency > Urgency.GAIN or (leader.permissions and needed + task.seconds > budget.left)
            if is_cheap or is_due:
                self._verify(leader)
                return True
        if task:
            with budget.enforced(with_grace=urgency <= Urgency.GAIN):
                self._try(task)
            return True
        waiting = (each for each in self._evaluator.trials if not (each.is_verified or each.objection))
        if trial := next((each for each in waiting if self._evaluator.seconds_to_verify(each) <= budget.left), None):
            self._verify(trial)
        return trial is not None

    def _rank(self, task: Task, leader: Trial | None) -> tuple[float, ...] | None:
        """Lower goes first. None for a task that has no point, with these permissions or after what has been found."""
        is_allowed = self.is_allowed(task.start) and self.allow >= {task.move.permission} - {""}
        if self._is_moot(task, is_allowed, leader):
            return None
        # One file is worth more than a cure that needs a permission, and the nearest fault comes first.
        order = (bool(task.move.permission), -task.depth) if task.fault else ()
        works = leader and not (leader.stays_on_cpu or leader.needs_remedy)
        if is_allowed and task.fault and not task.fault.permissions and not works:
            return Urgency.CURE, 0, *order
        gain = task.speed * self._luck.get(task.move.name, 1) / self._speed(leader) - 1
        margin = NOISE_BAND if task.move.name in self._luck else _SURPRISE
        # While the CPU leads, a move that does not reach it may still be a step towards one that does.
        is_hopeless = works and leader and leader.ms > 0 and self.goal is Goal.SPEED and (1 + gain) * margin < 1
        worth = gain / max(task.seconds, 1e-3) if gain > 0 else gain
        if is_allowed and task.role is not Role.ALONE and not is_hopeless:
            return Urgency.GAIN if gain > 0 else Urgency.CHANCE, -worth, *order
        return Urgency.SHOW, gain <= 0, not is_allowed, -worth, *order

    def _is_moot(self, task: Task, is_allowed: bool, leader: Trial | None) -> bool:
        """What is not allowed is tried only where that shows what one more permission would bring."""
        cures = [each for each in self._cured.get(task.fault or task.start, ()) if not each.objection]
        if task.role is not Role.ALONE and any(self.is_allowed(each) or not is_allowed for each in cures):
            return True
        if task.fault:
            return not (self.is_allowed(task.fault) and task.start.needs_remedy)
        if task.move.permission in QUANTISED and self.goal is Goal.SPEED and not is_allowed:
            return True
        shown = (self.start, self._base, leader, leader and leader.parent)
        return not is_allowed and (task.is_fallback or task.start not in shown)

    def _speed(self, trial: Trial | None) -> float:
        """As measured, or else as expected."""
        if trial and self.goal.cost(trial) > 0:
            return 1 / self.goal.cost(trial)
        return self._origins[trial].speed or 1 if trial in self._origins else 1

    def _try(self, task: Task) -> None:
        cures = self._cures if task.role is Role.SPEED else ()
        trial = self._evaluator.attempt(task.start, [task.move], cures)
        self._tasks.remove(task)
        if trial is None or (trial in self._origins and not (trial.cpu.objection or task.role is Role.SPEED)):
            return
        if task.role is Role.SPEED and not trial.objection and self.goal.cost(task.start) * self.goal.cost(trial) > 0:
            self._luck[task.move.name] = max(self._luck.get(task.move.name, 0), self._speed(trial) / (task.speed or 1))
        self._follow(trial, task)
        if self._evaluator.seconds_to_verify(trial) < _QUICK_SECONDS:  # while its session is open
            self._verify(trial)

    def _verify(self, trial: Trial) -> None:
        if not (trial.is_verified or trial.objection):
            try:
                self._evaluator.verify(trial)
            finally:  # a fault may have shown before the work was stopped
                if trial.objection and (origin := self._origins.get(trial)):
                    self._follow(trial, origin)

    def _follow(self, trial: Trial, origin: Task) -> None:
        """Add the tasks that a trial calls for: remedies if it needs one, and else further speed."""
        self._origins[trial] = origin
        if origin.role is Role.ALONE:
            return
        if trial.objection and trial.cpu.tested and origin.move.otherwise and not origin.start.objection:
            self._tasks.append(replace(origin, move=origin.move.otherwise, is_fallback=True))
        # A change for speed of a faulty model has only the fault that it had.
        if trial.needs_remedy and not (origin.role is Role.SPEED and origin.start.objection):
            self._add_remedies(trial, origin)
        if trial.is_faulty:
            self._evaluator.examine(trial)
        if origin.fault and not trial.needs_remedy and not trial.objection and trial.on_directml is not OnDevice.UNUSED:
            self._cured.setdefault(origin.fault, []).append(trial)
            self._base = trial if origin.fault is self._base and not trial.permissions else self._base
        # A move that needs a permission may pay only with the next. Another form of the arithmetic must win by itself.
        slowest = self.goal.cost(origin.start) * (_SLOWER if origin.move.permission else 1 / NOISE_BAND)
        if not trial.objection and not (origin.role is Role.SPEED and self.goal.cost(trial) > slowest):
            self._extend(trial, origin)

    def _add_remedies(self, trial: Trial, origin: Task) -> None:
        if trial in self._remedied or trial.candidate._is_rounded or len(self._remedied) >= _MOST_REMEDIES:
            return
        self._remedied.add(trial)
        task = replace(origin, start=trial, role=Role.REMEDY, fault=origin.fault or trial, depth=origin.depth + 1)
        speed = self._speed(trial)
        self._tasks += (
            replace(task, move=each, speed=speed) for each in self._of(Role.REMEDY) if self._evaluator.gain(trial, each)
        )

    def _extend(self, trial: Trial, origin: Task) -> None:
        """Each combination is reached once, since a move is followed only by those after it."""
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


def _is_in_time(urgency: Urgency, task: Task, budget: Budget, *, has_gained: bool) -> bool:
    """What is expected to gain is begun if it is a single trial, or the only hope: it may be quicker than its start."""
    if urgency is Urgency.CURE or (urgency is Urgency.GAIN and (task.move.cost < 2 or not has_gained)):
        return True
    return budget.has_room_for(task.seconds, with_grace=urgency is Urgency.GAIN)


def _breaks(before: Trial, after: Trial) -> bool:
    return bool(after.cpu.objection or (after.objection and not before.objection)) and after is not before
