"""Applies moves to a model for the search, and places, tries and verifies the candidates that they give."""

import math
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.cpu_faults import without_cpu_faults
from oxinb.advice.goal import Goal
from oxinb.advice.lab import TrialLab
from oxinb.advice.move import Move, State
from oxinb.advice.moves import reduce_outputs
from oxinb.advice.reference import Reference
from oxinb.advice.runs import Runs
from oxinb.advice.step_timing import has_steps, time_steps
from oxinb.advice.texts import Texts
from oxinb.advice.trial import BY_CHANCE, OnDevice, Outcome, StartUp, Trial
from oxinb.advice.verification import Verifier
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import LatencyRow, time_runs
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Side
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import InputRequest
from oxinb.model.model import Model, graph_of
from oxinb.placement.hazards import at_other_sizes, hazards_of
from oxinb.placement.place import place, placement_for
from oxinb.placement.result import Placement
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import WorkerLost, retried
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import WorkerSession, plain_form_note, run_once
from oxinb.runtime.staged_session import open_session

_MOST_PASSES = 3  # one cure can uncover the need for another
_QUICK_SECONDS = 2


class Evaluator:
    """Makes and keeps the trials of one search.

    start: the original, with the changes that every candidate needs.  on_cpu: the same model on the CPU.
    cpu_fault: why DirectML's values are the reference, if they are.
    avoids_cpu_fault: `start` has been rewritten to avoid a known fault of the CPU.
    """

    def __init__(
        self,
        experiment: Experiment,
        original: Candidate,
        wanted: Candidate,
        judge: Judge,
        keep_dynamic: frozenset[str],
        seconds: float,
        reductions: Mapping[str, str],
        goal: Goal,
        texts: Texts | None = None,
    ) -> None:
        self._judge, self._keep_dynamic, self._seconds, self._goal = judge, keep_dynamic, seconds, goal
        self._trials: dict[Hashable, Trial] = {}
        self._labs, self._states = dict[Trial, TrialLab](), dict[Trial, State]()
        self._steps_placed: dict[Hashable, Placement | None] = {}
        self._interface, self._cpu_timing = graph_of(wanted), list[LatencyRow]()
        self.cpu_fault, self.avoids_cpu_fault, self._cpu_start = "", False, StartUp()
        self.runs, self.budget = Runs(experiment, seconds, texts), Budget(0)
        experiment.report("Running the original on the CPU", 0)
        self.verifier = self._make_verifier(Engine.cpu(experiment.engines[0].host), wanted)
        self.original = self._trial_of(original)
        # A run that agrees may have been right by chance on both sides.
        if self.original.on_directml is not OnDevice.AGREES or self.original.needs_remedy:
            wanted = self._avoid_cpu_faults(wanted)
        if reductions:
            wanted = self._reduce_outputs(wanted, reductions)
        self.start = self._trial_of(wanted)
        if self.start is not self.original and self.start.cpu.objection:
            raise OxinbError(f"With only those outputs, the model was not verified. {self.start.cpu.objection}")
        self.on_cpu = None
        if not (self.verifier.reference.uses_evaluator or plain_form_note(graph_of(wanted))):
            self.on_cpu = Trial(wanted._for_the_cpu(), is_verified=True, timing=next(reversed(self._cpu_timing), None))
            self.on_cpu.start_up = self._cpu_start
        if self.original.seconds < _QUICK_SECONDS:
            self.get_third_opinion(self.original)

    def attach(self, experiment: Experiment, budget: Budget) -> None:
        """Use this experiment and budget from now on, as a later call of `advise` does."""
        self.runs.experiment, self.budget = experiment, budget

    @property
    def trials(self) -> list[Trial]:
        """Every trial, the original first. The CPU is one if it was timed, or if the original goes wrong."""
        is_candidate = self.on_cpu and (self.on_cpu.timing or self.cpu_fault or self.start.objection)
        return [*self._trials.values(), *([self.on_cpu] if self.on_cpu and is_candidate else [])]

    def lab_of(self, trial: Trial) -> TrialLab:
        return self._labs.setdefault(trial, TrialLab(self, trial))

    def state_of(self, trial: Trial) -> State:
        """Return what moves are given for a trial. Only the latest is kept, since it holds a copy of the model."""
        if trial not in self._states:
            self._states = {trial: self._state(trial.candidate, trial.placement, self.lab_of(trial))}
        return self._states[trial]

    def gain(self, trial: Trial, move: Move) -> float:
        """Estimate the factor by which a move would improve a trial, for the goal. 0 if it does not fit."""
        gain = float(move.gain(state := self.state_of(trial)))
        return move.shrink(state) if gain and self._goal is Goal.MEMORY else gain

    def seconds_to_verify(self, trial: Trial) -> float:
        """Estimate how long verification takes: other sizes and branches each take about one trial."""
        is_static = graph_of(trial.candidate).is_static or trial.candidate.provider.max_length
        return trial.seconds * (1 if is_static else 3)

    def attempt(self, start: Trial, moves: Sequence[Move], cures: Sequence[Move] = ()) -> Trial | None:
        """Apply the `moves` that fit, then the `cures` that its placement calls for, and try the result.

        None if nothing fits. A move that fits but cannot be made gives a rejected trial.
        """
        self.report(f"Trying {moves[0].name}" if moves else "Looking for known faults")
        candidate, refused = self._apply_moves(start, self.state_of(start), moves or cures)
        if candidate is None:
            return refused if moves else None
        if known := self._trials.get(_trial_key(candidate)):
            return known
        placing_began = time.monotonic()
        placement = self._placement(candidate)
        # Cures that must measure the model have done so on `start`, and a move hardly changes what they find.
        quick_cures = [cure for cure in cures if cure.cost <= 1 or start.placement is None]
        for _ in range(_MOST_PASSES - 1 if graph_of(candidate) is not graph_of(start.candidate) else 0):
            if (
                cured := self._apply_moves(Trial(candidate), self._state(candidate, placement), quick_cures)[0]
            ) is None:
                break
            candidate, placing_began = cured, time.monotonic()
            placement = self._placement(candidate)
        return self._trial_of(candidate, placement, placing_began, start)

    def verify(self, trial: Trial) -> None:
        """Check a trial on every input, size and branch, and time it in full."""
        self.report(f"Verifying {trial.candidate._label}")
        is_warned_of = self.verifier.reference.has_size_hazard and (not trial.placement or self._has_size_hazard(trial))
        verifier = replace(self.verifier, tries_every_size=True) if is_warned_of else self.verifier
        self.runs.verify(trial, verifier, trial.parent)
        if trial is self.start and self.on_cpu and trial.cpu.objection and trial.cpu.tested:  # it is the same file
            self.on_cpu.cpu = trial.cpu

    def get_third_opinion(self, trial: Trial) -> None:
        """Get a third opinion on a faulty trial. If the CPU is at fault, DirectML's values become the reference."""
        example, output, graph = trial.directml.example, trial.directml.output, graph_of(trial.candidate)
        if trial.opinion or trial.candidate._permissions or not (trial.is_faulty and example and output):
            return
        if self.cpu_fault or self.verifier.reference.uses_evaluator or example.switches or trial.candidate._reduced:
            return
        self.report("Getting a third opinion")
        engine, reference = self.runs.engine_for(trial.candidate.provider), self.verifier.reference
        self.runs.close()
        with suppress(OxinbError):
            sides = Side(reference.engine, example.outputs), Side(engine, run_once(engine, graph, example.feeds))
            noise = example.noise if graph is example.graph else Noise(graph, example.feeds)
            trial.opinion = Arbiter(self.verifier.judge_of(trial.candidate), noise, *sides).on(output)
        others = (other for other in self._trials.values() if other is not trial)
        if trial.hazards & BY_CHANCE:  # memory that DirectML leaves unwritten can sway the opinion, and is no reference
            return
        if trial.opinion and trial.opinion.at_fault == CPU and not any(map(_confirms_reference, others)):
            self.cpu_fault, self.verifier = trial.opinion.text, self._make_verifier(engine, trial.candidate)
            if self.on_cpu:
                self.on_cpu.cpu = Outcome(objection=self.cpu_fault)
            for other in self._trials.values():
                if other.on_directml in (OnDevice.AGREES, OnDevice.DIFFERS):
                    other.is_verified, other.opinion = False, None
                    self.runs.try_out(other, self.verifier)

    def passes(self, start: Trial, move: Move, change: Change) -> bool:
        """True if a change gives the right outputs on the workload. Nothing is placed, timed or kept."""
        self.report(f"Searching for {move.name}")
        trial = Trial(start.candidate._changed((move, change)))
        self.runs.try_out(trial, self.verifier.stricter_for_search(trial.candidate), timed=False)
        return not trial.objection

    def report(self, doing: str) -> None:
        """Tell the progress bar what is being done."""
        done = len(self._trials)
        self.runs.experiment.report(
            doing, max(self.budget.share_spent if self.budget.seconds else 0, done / (done + 8))
        )

    def _state(self, candidate: Candidate, placement: Placement | None, lab: TrialLab | None = None) -> State:
        fed = self.runs.experiment.workload.first
        state = State(
            candidate, candidate.provider, placement, fed, self._keep_dynamic, candidate.fixes, candidate._permissions
        )
        step = self._step_graph(candidate) if placement else None
        return replace(state, lab=lab or state.lab, placed_graph=step)

    def _step_graph(self, candidate: Candidate) -> ModelGraph | None:
        """The static graph that takes one token, if its cache has a fixed length. Raises CannotFix."""
        texts, length = self.runs.texts, candidate.provider.max_length
        return texts.static_graphs(graph_of(candidate), length).graphs["step"] if texts and length else None

    def _apply_moves(self, start: Trial, state: State, moves: Sequence[Move]) -> tuple[Candidate | None, Trial | None]:
        """Apply each move that fits to the result of the last. Nodes keep their ids, so one placement serves all.

        Returns the candidate, or None if no move fits; and the trial of the last move that could not be made.
        """
        made, refused = [], None
        for move in moves:
            try:
                change = retried(partial(move.propose, state))
            except Exception as error:  # the libraries behind the moves raise in many ways on what they do not support
                refused = self._record_refusal(start, move, error)
                continue
            if change:
                made.append((move, change))
                model = Model(state.model.name, graph_of(state.model).derive(change.proto)) if change.proto else None
                state = replace(state, model=model or state.model, provider=replace(state.provider, **change.options))
                if "max_length" in change.options:  # the moves that follow are for what goes wrong in a step
                    fixed = start.candidate._changed(*made)
                    placed = self._state(fixed, self._placement(fixed))
                    state = replace(state, placement=placed.placement, placed_graph=placed.placed_graph)
        return start.candidate._changed(*made) if made else None, refused

    def _record_refusal(self, start: Trial, move: Move, error: Exception) -> Trial:
        """Keep a move that could not be made as a trial, so that the table says why."""
        is_explained = isinstance(error, CannotFix | WorkerLost)
        why = str(error) if is_explained else f"The rewrite failed ({type(error).__name__}: {error})."
        outcome = Outcome(objection=why, tested=not isinstance(error, WorkerLost))
        trial = Trial(start.candidate._changed((move, Change(""))), cpu=outcome)
        return self._trials.setdefault((move.name, why), trial)

    def _trial_of(
        self, candidate: Candidate, placement: Placement | None = None, began: float = 0, parent: Trial | None = None
    ) -> Trial:
        """Return the candidate's trial, and run it first if it is new.

        `began` is when its `placement` was begun, if the caller has made that.
        """
        if (key := _trial_key(candidate)) not in self._trials:
            self.report(f"Checking {candidate._label}")
            start = began or time.monotonic()
            trial = Trial(candidate, placement if began else self._placement(candidate), parent=parent)
            if not (parent or self.verifier.reference.has_size_hazard):
                self.verifier.reference.has_size_hazard = self._has_size_hazard(trial)
            self.runs.try_out(trial, self.verifier)
            trial.seconds, self._trials[key] = time.monotonic() - start, trial
        return self._trials[key]

    def _has_size_hazard(self, trial: Trial) -> bool:
        """True if its placement warns of a fault that other sizes than the first inputs' may show."""
        hazards = hazards_of(trial.placement) if trial.placement else []
        return bool(at_other_sizes(graph_of(trial.candidate), self.runs.experiment.workload.first.shapes, hazards))

    def _placement(self, candidate: Candidate) -> Placement | None:
        """Place a candidate as it would run: whole, in stages, or as one step. None if that is not possible."""
        fed, engine = self.runs.experiment.workload.first, self.runs.engine_for(candidate.provider)
        self.runs.close()
        try:
            if step := self._step_graph(candidate):
                return self._step_placement(candidate, step, engine)
        except CannotFix:
            return None
        if not candidate._on_cpu:
            return placement_for([engine], candidate, fed)
        with suppress(OxinbError):
            return place(pipeline := candidate._pipeline(), shapes=fed.shapes, provider=pipeline.provider)
        return None

    def _step_placement(self, candidate: Candidate, step: ModelGraph, engine: Engine) -> Placement | None:
        """Place the graph of one step. The latest placement is kept, since it is asked for twice."""
        if (key := _trial_key(candidate)) not in self._steps_placed:
            model, engine = Model(f"a step of {candidate.name}", step), engine.with_options(max_length=None)
            self._steps_placed = {key: placement_for([engine], model, InputRequest(step, {}, None).make(0))}
        return self._steps_placed[key]

    def _make_verifier(self, engine: Engine, right: Candidate) -> Verifier:
        """Build a verifier whose reference is the outputs of `right` on this engine."""
        workload, time_it = self.runs.experiment.workload, partial(self._time_on_cpu, right)
        reference = retried(lambda: Reference(engine, graph_of(right), workload, time_it))
        return Verifier(self._interface, workload, reference, self._judge)

    def _time_on_cpu(self, candidate: Candidate, session: WorkerSession) -> None:
        """Time the reference's session while it is open. Briefly, since the CPU may well not be the best."""
        if session.engine.runs_on == CPU and not session.plain and self.runs.is_timed(candidate.provider):
            self._cpu_start = StartUp.of(session)
            run, workload = ProviderRun(session.engine, graph_of(candidate), session), self.runs.experiment.workload
            if has_steps(workload):
                self._cpu_timing.append(time_steps(session, workload, self._seconds / 2))
            else:
                self._cpu_timing += time_runs([run], self._seconds / 2).rows

    def _reduce_outputs(self, wanted: Candidate, reductions: Mapping[str, str]) -> Candidate:
        """Reduce the outputs as the user asks. The reference keeps them whole, to tell ties from faults."""
        reference = self.verifier.reference
        change = reduce_outputs.apply_reductions(
            graph_of(wanted), reductions, lambda: (example.outputs for example in reference.examples)
        )
        smaller = wanted._changed((reduce_outputs.REQUESTED, change))
        if self._cpu_timing:
            self.runs.close()
            with open_session(Engine.cpu(reference.engine.host), graph_of(smaller)) as session:
                session.run(reference.examples[0].feeds)
                self._time_on_cpu(smaller, session)
        return smaller

    def _avoid_cpu_faults(self, wanted: Candidate) -> Candidate:
        """Avoid the known faults of the CPU that the inputs meet, and make that model the reference."""
        fixed = without_cpu_faults(wanted, self.verifier.reference, self.runs.experiment.workload.first)
        if fixed is wanted:
            return wanted
        try:
            verifier = self._make_verifier(self.verifier.reference.engine, fixed)
        except OxinbError:
            return wanted
        if verifier.check_without_run(fixed):
            return wanted
        error = self.verifier.check_on_cpu(fixed, self.verifier.reference.examples).error
        self.verifier, self.avoids_cpu_fault = verifier, True
        self.runs.try_out(self.original, verifier)
        if not self.original.objection:
            self.original.cpu = Outcome(
                error if error >= 0 else math.inf, objection="It meets a known fault of the CPU."
            )
        return fixed


def _confirms_reference(trial: Trial) -> bool:
    """True if DirectML has been verified to give the reference's values for this trial."""
    return trial.on_directml is OnDevice.AGREES and trial.is_verified and not trial.objection


def _trial_key(candidate: Candidate) -> Hashable:
    """Identify a candidate by what it runs, so that two routes to the same one share a trial."""
    return graph_of(candidate).digest, candidate.provider, candidate._on_cpu
