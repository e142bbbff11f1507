"""The order in which `advise` tries things: what may become the best first, where most of the time goes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial

from oxinb.activity import silent
from oxinb.advice import catalogue, ranking
from oxinb.advice.cure.cure import cured
from oxinb.advice.fix import RUNTIME, SPLIT, STEADY_SHAPES, Fix
from oxinb.advice.fixes import float16, options, outputs, speed_split
from oxinb.advice.precision.float16_search import searched
from oxinb.advice.search import Search
from oxinb.advice.verification import Checked, OnDevice
from oxinb.analyses.profile.kernels import Recording, record
from oxinb.analyses.profile.parts import Breakdown, break_down
from oxinb.analyses.profile.result import largest
from oxinb.errors import OxinbError
from oxinb.execution.statistics import NOISE_BAND
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import CPU, WINDOWSML, Provider

_PROFILED_RUNS = 3
_MOST_IN_TURN = 8
_SHARE_FOR_NODES = 0.15  # of what is left of the budget


class Plan:
    """`start` is the original, less the outputs that were not asked for. `allow` grows by what proves to be free."""

    def __init__(self, search: Search, start: Checked, allow: Iterable[str], runtimes: Sequence[Fix] = ()) -> None:
        self.search, self._verifier, self.allow = search, search.verifier, set(allow)
        self.start = self._exact = start
        self._runtimes = runtimes
        self._combined: Checked | None = None
        self._searched = cache(partial(searched, search))  # a fix is reached both alone and in the combination
        self._recording: Recording | None = None
        self.breakdown: Breakdown | None = None

    def run(self) -> None:
        spend, timed = self.search.budget.spend, self.search.clock is not None
        spend("the exact fixes", self._make_exact)
        if self._exact.objection:  # nothing else has cured it
            self._in_other_runtimes(self.start)
        if timed:
            spend("measuring where the time goes", self._break_down)
            spend("timing your input sets in turn", self._allow_what_wins_in_turn)
        moves = sorted([*catalogue.COSTLY, *[catalogue.SPEED_SPLIT] * timed], key=self._is_beside_the_point)
        allowed = [fix for fix in moves if fix.cost in self.allow]
        for fix in allowed[:1]:
            spend(fix.name, partial(self._with, self._exact, fix))
        spend("the allowed fixes together", self._combine)
        if RUNTIME in self.allow:
            self._in_other_runtimes(self.start, self.best)
        for fix in allowed[1:]:
            spend(fix.name, partial(self._with, self._exact, fix))
        if timed:
            spend("timing the copies", self._time_copies)
        spend("dropping large outputs", self._drop_large_outputs)
        # What is not allowed is tried too, so that the user sees what allowing it would bring.
        for fix in (each for each in moves if each not in allowed):
            spend(fix.name, partial(self._with, self._exact, fix))
        self._in_other_runtimes(self.start, self.best)
        alone = [each for each in allowed if each in catalogue.COSTLY and not (self.start.objection and timed)]
        spend("each allowed fix by itself", partial(self._each_alone, alone))

    @property
    def best(self) -> Checked | None:
        """So far. None if nothing works that is allowed."""
        asked = self.start.candidate.fixes
        eligible = [
            each
            for each in self.search.tried.values()
            if not each.objection
            and self.allow.issuperset(each.candidate._costs)
            and set(asked).issubset(each.candidate.fixes)
        ]
        return ranking.choose(eligible, self.search.timings)

    def _in_other_runtimes(self, *starts: Checked | None) -> None:
        """Beyond the original it is a question of speed, which a software adapter cannot answer."""
        for start in filter(None, starts):
            own = start.candidate
            is_plain = own.provider._kind != CPU and not own._on_cpu and RUNTIME not in own._costs
            for fix in self._runtimes if start is self.start or (is_plain and self.search.clock) else ():
                if not (STEADY_SHAPES in own._costs and fix.name != WINDOWSML):  # that fusion is DirectML's
                    self.search.budget.spend(fix.name, partial(self.search.step, start, fix))

    def _make_exact(self) -> None:
        search = self.search
        self._each_alone([*catalogue.EXACT, catalogue.FORESEEN])
        self._exact = search.with_exact_fixes(self.start)
        self._exact = cured(search, self._exact)
        if catalogue.right_by_chance(search.case(self._exact)):
            step = search.step(self._exact, catalogue.BY_CHANCE)
            if step and not (step.objection or catalogue.right_by_chance(search.case(step))):
                self._exact = step
            else:
                search.step(self._exact, catalogue.BY_CHANCE_SPLIT)

    def _break_down(self) -> None:
        candidate = self._exact.candidate
        if self._exact.on_directml is OnDevice.AGREES and not candidate._on_cpu:
            self.search.begin("Measuring where the time goes")
            engine, seconds = (
                self._verifier.runs.engine_for(candidate.provider),
                self.search.budget.left * _SHARE_FOR_NODES,
            )
            with suppress(OxinbError):
                self._recording = record(engine, candidate, self._verifier.fed, _PROFILED_RUNS)
                self.breakdown = break_down(engine, self._recording, seconds, silent)

    def _is_beside_the_point(self, fix: Fix) -> bool:
        return not self.breakdown or largest(self.breakdown.parts).part not in fix.shortens

    def _allow_what_wins_in_turn(self) -> None:
        sets = [each for each in self._verifier.experiment.workload.sets if not each.step]
        change = next((at for at, each in enumerate(sets) if each.shapes != sets[0].shapes), None)
        if STEADY_SHAPES in self.allow or change is None:
            return
        sets = sets[max(change - _MOST_IN_TURN // 2, 0) :][:_MOST_IN_TURN]  # they are in memory together
        rival, fused, clock = self.best, self.search.step(self._exact, options.RUNTIME_FUSION), self.search.clock
        if clock and rival and fused and fused.on_directml is OnDevice.AGREES:
            with suppress(OxinbError):
                own, other = (clock.in_turn(each.candidate, [fed.feeds for fed in sets]) for each in (fused, rival))
                self.allow |= {STEADY_SHAPES} if own.sum() * NOISE_BAND < other.sum() else set()

    def _with(self, start: Checked, fix: Fix) -> Checked:
        if fix is catalogue.SPEED_SPLIT:
            self.search.begin("Looking for a cut")
            return self.search.check(start.candidate._changed(fix, self._cut)) if self._cut else start
        step = self.search.with_costly_fix(start, fix)
        if step is start and fix is float16.FIX and fix.cost in self.allow:
            return self._searched(start)
        return step

    def _combine(self) -> None:
        for fix in (each for each in catalogue.COSTLY if each.cost in self.allow):
            self._combined = self._with(self._combined or self._exact, fix)

    @cached_property
    def _cut(self) -> Change | None:
        timings = self.search.timings
        cpu_ms = next((row.median_ms for each, row in timings.items() if each.candidate.provider._kind == CPU), 0)
        if self._recording and self.breakdown and cpu_ms > 0:
            with suppress(OxinbError):
                cpu, graph = self._verifier.runs.engine_for(Provider(CPU)), self.search.case(self._exact).graph
                on_cpu = record(cpu, self._exact.candidate, self._verifier.fed, _PROFILED_RUNS)
                costs = speed_split.measured_costs(graph, on_cpu, cpu_ms, self._recording, self.breakdown)
                return speed_split.change(graph, stretch) if (stretch := speed_split.best_stretch(costs)) else None
        return None

    def _time_copies(self) -> None:
        best, clock = self.best, self.search.clock
        if (
            clock
            and best in clock.timings
            and best.on_directml is OnDevice.AGREES
            and SPLIT not in best.candidate._costs
        ):
            self.search.begin("Timing the copies")
            clock.time_copies(best)

    def _drop_large_outputs(self) -> None:
        state, given = self._verifier.experiment.workload.state, self._verifier.reference.examples[0].outputs
        cheap = outputs.cheap_ones(given, {*state.carry.values(), state.logits})
        if len(cheap) < len(given) and not self.start.candidate.fixes:
            self.search.step(self._combined or self._exact, outputs.fix(cheap, asked=False))

    def _each_alone(self, fixes: list[Fix]) -> None:
        for fix in fixes:
            self.search.step(self.start, fix)
