"""The measurements that a move may ask for, of the trial that it starts from."""

import math
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from oxinb.activity import silent
from oxinb.advice.blame import Blame, find_blame
from oxinb.advice.move import Lab, Move, State
from oxinb.advice.trial import Trial
from oxinb.analyses.isolate.faults import Examiner, FedModel
from oxinb.analyses.profile.kernels import Recording, record
from oxinb.analyses.profile.parts import Breakdown, break_down
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.model import graph_of
from oxinb.rewrites.fixed_cache.build import FixedCache
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import CPU, Provider
from oxinb.runtime.session import Outputs

if TYPE_CHECKING:
    from oxinb.advice.evaluator import Evaluator

_PROFILED_RUNS = 3
_SHARE_FOR_NODES = 0.15  # of what is left of the budget


class TrialLab(Lab):
    """The Lab of a trial that was run. Each costly measurement is made once, when it is first asked for."""

    def __init__(self, evaluator: "Evaluator", trial: Trial) -> None:
        self._evaluator, self._trial = evaluator, trial
        self._graph = graph_of(trial.candidate)

    @property
    def ms(self) -> float:
        return self._trial.ms

    @property
    def cpu_ms(self) -> float:
        return self._evaluator.on_cpu.ms if self._evaluator.on_cpu else math.nan

    @property
    def seconds_left(self) -> float:
        return self._evaluator.budget.left

    @property
    def outputs(self) -> Outputs:
        return self._evaluator.verifier.reference.examples[0].outputs

    @property
    def carried_outputs(self) -> set[str]:
        state = self._evaluator.verifier.workload.state
        return {*state.carry.values(), state.logits}

    @property
    def parent(self) -> State | None:
        return self._evaluator.state_of(self._trial.parent) if self._trial.parent else None

    @property
    def is_curable(self) -> bool:
        """True if it is faulty, the CPU is not to blame, and the remedy that made it had some effect."""
        trial, parent = self._trial, self._trial.parent
        if not trial.is_faulty or (trial.opinion and trial.opinion.at_fault == CPU):
            return False
        parent_lab = self._evaluator.lab_of(parent) if parent else None
        if not (parent_lab and "_blame" in vars(parent_lab)):
            return True
        return bool(parent_lab._blame and self._blame and not self._blame.repeats(parent_lab._blame))

    @property
    def is_timed(self) -> bool:
        return self._evaluator.runs.is_timed(self._trial.candidate.provider)

    @property
    def has_growing_inputs(self) -> bool:
        workload = self._evaluator.verifier.workload
        last_two = [fed.shapes for fed in workload.sets if fed.step or fed is workload.first][-2:]
        return any(last_two[0].get(name) != last_two[-1].get(name) for name in workload.state.carry)

    @property
    def has_growing_cache(self) -> bool:
        return self._evaluator.runs.texts is not None

    def fixed_cache(self, graph: ModelGraph, max_length: int) -> FixedCache:
        assert self._evaluator.runs.texts
        return self._evaluator.runs.texts.static_graphs(graph, max_length)

    def blame(self) -> Blame | None:
        return self._blame

    def longer_inputs(self) -> Feeds | None:
        return next((example.feeds for example in self._evaluator.verifier.reference.longer(self._graph)), None)

    def passes(self, move: Move, change: Change) -> bool:
        return self._evaluator.passes(self._trial, move, change)

    def profile(self) -> tuple[Recording, Recording, Breakdown]:
        return self._record(Provider(CPU)), *self.directml_profile

    @cached_property
    def directml_profile(self) -> tuple[Recording, Breakdown]:
        """Its profile on DirectML, and the parts of its call."""
        recording = self._record(provider := self._trial.candidate.provider)
        engine = self._evaluator.runs.engine_for(provider)
        return recording, break_down(engine, recording, self.seconds_left * _SHARE_FOR_NODES, silent)

    def _record(self, provider: Provider) -> Recording:
        self._evaluator.report("Measuring where the time goes")
        (runs := self._evaluator.runs).close()
        return record(runs.engine_for(provider), self._trial.candidate, runs.experiment.workload.first, _PROFILED_RUNS)

    @cached_property
    def _blame(self) -> Blame | None:
        """The nodes to blame, on the input that went wrong. None if that forces a branch, or nothing is found."""
        trial, evaluator = self._trial, self._evaluator
        example = trial.directml.example or evaluator.verifier.reference.examples[0]
        if example.switches:
            return None
        evaluator.report("Looking for the nodes to blame")
        evaluator.runs.close()
        engine = evaluator.runs.engine_for(trial.candidate.provider)
        judge = evaluator.verifier.judge_of(trial.candidate)
        suspect = trial.opinion.value if trial.opinion and trial.opinion.at_fault else ""
        with suppress(OxinbError):
            whole = FedModel(self._graph, example.feeds)
            return find_blame(whole, Examiner(engine, judge), trial.candidate._on_cpu, suspect, silent)
        return None
