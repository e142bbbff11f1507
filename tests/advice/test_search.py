"""The search, on an evaluator that runs nothing."""

import itertools
import math
import random

import pytest

import oxinb
from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.move import Move, Role
from oxinb.advice.search import Search
from oxinb.advice.trial import OnDevice, Outcome, Trial
from oxinb.execution.benchmark import LatencyRow
from oxinb.rewrites.rule import Change

MODEL = oxinb.load("sample:cnn")


class Clock(Budget):
    """Its time passes only when the evaluator says so."""

    spent = 0.0

    @property
    def left(self):
        return max(self.seconds - self.spent, 0)


class Fake:
    """`ms` gives the time of a set of moves, and `is_right` whether it works. A trial takes ten seconds."""

    def __init__(self, ms=lambda _: 100, is_right=lambda _: True, fails_verification=lambda _: False):
        self._ms, self._is_right, self._fails_verification = ms, is_right, fails_verification
        self._trials, self.order, self.verified, self.budget = {}, [], [], Clock(0)
        self.original = self._tried(Candidate(MODEL, oxinb.Provider("directml")))

    @property
    def trials(self):
        return list(self._trials.values())

    def attempt(self, start, moves, cures=()):
        made = [(move, Change("")) for move in moves or cures if move.name not in start.candidate.fixes]
        return self._tried(start.candidate._changed(*made)) if made else None

    def verify(self, trial):
        self.budget.spent += 10
        self.verified.append(" + ".join(trial.candidate.fixes))
        trial.is_verified = True
        if self._fails_verification(set(trial.candidate.fixes)):
            trial.directml, trial.on_directml = Outcome(objection="It is wrong."), OnDevice.DIFFERS

    def get_third_opinion(self, trial):
        pass

    def gain(self, trial, move):
        return move.gain(None)

    def seconds_to_verify(self, trial):
        return 10

    def _tried(self, candidate):
        if (names := frozenset(candidate.fixes)) not in self._trials:
            self.budget.spent += 10
            self.order.append(" + ".join(candidate.fixes))
            self._trials[names] = trial = Trial(candidate, seconds=10)
            if self._is_right(names):
                ms = self._ms(names)
                trial.on_directml, trial.timing = OnDevice.AGREES, LatencyRow("", median_ms=ms, low_ms=ms, high_ms=ms)
            else:
                trial.on_directml, trial.directml = OnDevice.FAILS, Outcome(objection="It fails.")
        return self._trials[names]


def speed(name, gain, **more):
    return Move(name, None, Role.SPEED, name, gain=lambda _: gain, **more)


def searched(fake, moves, allow=(), seconds=1e6, search=None):
    search, fake.budget = search or Search(fake, moves, fake.original), Clock(seconds)
    search.run(allow, fake.budget)
    return search


def product_of(gains):
    return lambda names: 100 / math.prod(gains.get(name, 1) for name in names)


def test_the_foreseen_cures_come_first_together_and_are_finished_without_a_budget():
    fake = Fake(is_right=lambda names: {"a", "b"} <= names)
    search = searched(fake, [speed("fast", 9), Move("a", None), Move("b", None)], ["fast"], seconds=0)
    assert fake.order == ["", "a + b"] and search.best.candidate.fixes == ["a", "b"] and search.best.is_verified
    assert search.unfinished[0][1].move.name == "fast"


def test_remedies_come_before_speed_and_one_that_needs_a_permission_comes_last():
    remedies = [Move("split", None, Role.REMEDY, "split"), *(Move(name, None, Role.REMEDY) for name in ("x", "y"))]
    fake = Fake(product_of({"fast": 9}), is_right=lambda names: bool({"y", "split"} & names))
    search = searched(fake, [speed("fast", 9), *remedies], ["fast", "split"])
    assert fake.order[:3] == ["", "x", "x + y"] and not any("split" in label for label in fake.order)
    assert search.best.candidate.fixes == ["x", "y", "fast"]


def test_a_cure_that_does_harm_is_left_out():
    fake = Fake(product_of({"good": 2}), is_right=lambda names: "bad" not in names)
    assert searched(fake, [Move("bad", None), Move("good", None)]).best.candidate.fixes == ["good"]


def test_the_largest_gain_for_each_second_is_reached_first():
    moves = [speed("small", 1.2), speed("large", 4), speed("slow", 5, cost=10), speed("last", 1.5)]
    gains = {move.name: move.gain(None) for move in moves}
    searched(fake := Fake(product_of(gains)), moves, gains)
    assert fake.order[:3] == ["", "large", "large + last"]


def test_what_is_not_allowed_gets_only_the_time_that_is_left():
    moves = [speed("forbidden", 9), speed("allowed", 2)]
    search = searched(fake := Fake(product_of({"forbidden": 9, "allowed": 2})), moves, ["allowed"])
    assert fake.order == ["", "allowed", "forbidden"] and search.best.candidate.fixes == ["allowed"]


def test_only_what_would_win_is_verified_while_time_is_short_and_never_is_the_best_unverified():
    moves, gains = [speed("first", 3), speed("second", 2)], {"first": 3, "second": 2}
    search = searched(fake := Fake(product_of(gains)), moves, gains, seconds=30)
    assert fake.verified == ["first + second"] and search.best.candidate.fixes == ["first", "second"]
    wrong = Fake(product_of(gains), fails_verification=lambda names: "second" in names)
    assert searched(wrong, moves, gains).best.candidate.fixes == ["first"]


def test_a_move_that_is_rejected_gives_way_to_its_fallback():
    partly = Move("partly", None, Role.SPEED, "whole", rounds=True)
    moves = [speed("whole", 2, fallback=partly, rounds=True)]
    fake = Fake(product_of({"partly": 1.5}), is_right=lambda names: "whole" not in names)
    assert searched(fake, moves, ["whole"]).best.candidate.fixes == ["partly"]


def test_a_second_run_goes_on_and_repeats_nothing():
    moves, gains = [speed("first", 3), speed("second", 2)], {"first": 3, "second": 2}
    search = searched(fake := Fake(product_of(gains)), moves, ["first"], seconds=20)
    assert search.best.candidate.fixes == ["first"]
    assert searched(fake, moves, gains, search=search).best.candidate.fixes == ["first", "second"]
    assert len(set(fake.verified)) == len(fake.verified) and not search.unfinished


@pytest.mark.parametrize("seed", range(20))
def test_once_finished_allowing_more_is_never_worse(seed):
    chance, names = random.Random(seed), ["a", "b", "c", "d"]
    sets = [frozenset(chosen) for size in range(5) for chosen in itertools.combinations(names, size)]
    times = {chosen: chance.choice([10, 20, 40, 80, 160]) for chosen in sets}
    faulty, unsound = (set(chance.sample(sets[1:], 3)) for _ in range(2))
    moves = [speed(name, chance.uniform(0.5, 4)) for name in names]

    def best(allow):
        fake = Fake(times.get, lambda own: own not in faulty, lambda own: frozenset(own) in unsound)
        return searched(fake, moves, allow).best.ms

    found = {chosen: best(chosen) for chosen in sets}
    assert all(found[more] <= found[fewer] for fewer in sets for more in sets if fewer < more)


def test_a_move_that_brought_nothing_is_tried_again_only_after_those_that_are_untried():
    moves = [speed("first", 1.3), speed("hoped", 2), speed("last", 1.2)]
    searched(fake := Fake(product_of({"first": 1.3, "last": 1.2})), moves, [move.name for move in moves])
    assert fake.order[1] == "hoped" and fake.order.index("first + last") < fake.order.index("first + hoped")


def test_a_form_of_the_arithmetic_is_built_on_only_where_it_wins():
    forms = [Move(name, None, Role.SPEED, gain=lambda _: 1.5) for name in ("idle", "better")]
    search = searched(fake := Fake(product_of({"better": 1.5, "last": 2})), [*forms, speed("last", 2)], ["last"])
    assert search.best.candidate.fixes == ["better", "last"] and not any("idle +" in label for label in fake.order)


def test_a_long_move_that_could_not_be_finished_is_begun_only_if_nothing_else_has_gained():
    moves, gains = [speed("short", 9), speed("long", 2, cost=9)], {"short": 9, "long": 2}
    searched(fake := Fake(product_of(gains)), moves, gains, seconds=45)
    assert fake.order == ["", "short"]
    searched(fake := Fake(product_of(gains)), moves[1:], gains, seconds=45)
    assert fake.order == ["", "long"]


def test_the_first_gain_is_verified_at_once_where_the_budget_allows():
    moves, gains = [speed("first", 3), speed("second", 2)], {"first": 3, "second": 2}
    searched(fake := Fake(product_of(gains)), moves, gains, seconds=50)
    assert fake.verified[:2] == ["first", "first + second"]


def test_time_is_kept_to_verify_a_cure_unless_a_gain_that_was_allowed_would_lose_it():
    cure, exact = Move("cure", None), Move("exact", None, Role.SPEED, gain=lambda _: 2, cost=1.5)
    fakes = [Fake(product_of({"exact": 2, "fast": 2}), is_right=lambda names: "cure" in names) for _ in range(2)]
    for fake in fakes:
        fake.seconds_to_verify = lambda _: 15
    searched(fakes[0], [cure, exact], seconds=35)
    assert fakes[0].verified[0] == "cure"
    searched(fakes[1], [cure, speed("fast", 2, cost=1.5)], ["fast"], seconds=35)
    assert fakes[1].verified[0] == "cure + fast"


def test_no_time_is_kept_to_verify_the_original_while_a_gain_is_expected():
    fake = Fake(product_of({"exact": 4}))
    fake.seconds_to_verify = lambda _: 24
    searched(fake, [Move("exact", None, Role.SPEED, gain=lambda _: 4)], seconds=5)
    assert fake.verified == ["exact"]
