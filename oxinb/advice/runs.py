"""Runs candidates on their providers: a quick trial, and the verification of one that may be the best."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import RUNTIME, SPLIT, STEADY_SHAPES
from oxinb.advice.step_timing import has_steps, time_steps
from oxinb.advice.texts import Texts
from oxinb.advice.trial import OnDevice, Outcome, StartUp, Trial
from oxinb.advice.verification import Verifier, engine_and_model
from oxinb.backends.protocol import Effect
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import LatencyRow, time_runs
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.fixed_session import FixedSession
from oxinb.execution.statistics import NOISE_BAND
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost, is_over_ceiling, retried
from oxinb.runtime.providers import CPU, Provider

TRIAL_SECONDS = 0.3  # of timing
_QUICK_SECONDS = 2  # a candidate whose trial took no longer is checked on the CPU too
_TURNS, _MOST_IN_TURN = 3, 8


class Runs:
    """Opens, checks and times the candidates' sessions. One is open at a time, so each is timed as in a bare loop."""

    def __init__(self, experiment: Experiment, seconds: float, texts: Texts | None = None) -> None:
        """`texts` checks the candidates of a model that can have a cache of fixed length."""
        self.experiment, self._seconds, self.texts = experiment, seconds, texts
        self._generators: dict[tuple[Candidate, str], FixedSession] = {}
        self._stack, self._runs = ExitStack(), dict[Candidate, ProviderRun]()

    def engine_for(self, provider: Provider) -> Engine:
        """Return the engine that runs a provider: the experiment's own, unless it needs another runtime."""
        (engine,) = self.experiment.engines
        if provider._kind == CPU:
            return Engine(engine.host, provider)
        is_moved = (provider._kind, provider.runtime) != (engine.provider._kind, engine.provider.runtime)
        return replace(engines_for([provider])[0] if is_moved else engine, provider=provider)

    def is_timed(self, provider: Provider) -> bool:
        """True if both DirectML and this provider have a real GPU. Another runtime may have only a software one."""
        engines = (*self.experiment.engines, self.engine_for(provider))
        return all(engine.adapter and not engine.adapter.software for engine in engines)

    def close(self) -> None:
        """Close the open session."""
        self._runs.clear()
        self._generators.clear()
        self._stack.close()

    def try_out(self, trial: Trial, verifier: Verifier, *, timed: bool = True) -> None:
        """Check a candidate on the first inputs, and time a few calls. An exact or quantised one gets all inputs."""
        candidate, engine = trial.candidate, self.engine_for(trial.candidate.provider)
        trial.cpu, trial.directml, trial.on_directml = Outcome(), Outcome(), OnDevice.UNTESTED
        if candidate.fixes and (obstacle := verifier.check_without_run(candidate)):
            trial.cpu = obstacle
        elif engine.fell_back and RUNTIME in candidate._permissions:
            trial.directml = Outcome(objection=engine.fell_back, tested=False)
        elif engine.fell_back:
            self._check_rewrite(trial, verifier, thorough=False)
        else:
            candidate._device_id = engine.adapter.device_id if engine.adapter else candidate._device_id
            with self._recording_failure(trial):
                self._record(trial, verifier, retried(lambda: self._check_briefly(trial, verifier, engine)))
            if trial.on_directml is OnDevice.AGREES and timed and self.is_timed(candidate.provider):
                with suppress(OxinbError):
                    trial.timing = self._measure(candidate, min(self._seconds, TRIAL_SECONDS))
            elif trial.is_faulty and not candidate._is_rounded:  # is it the rewrite, or the provider?
                self._check_rewrite(trial, verifier, thorough=False)

    def verify(self, trial: Trial, verifier: Verifier, rival: Trial | None) -> None:
        """Run every input, other sizes and other branches, and time it in full. `rival` is what it was made from."""
        candidate, engine = trial.candidate, self.engine_for(trial.candidate.provider)
        if not engine.fell_back and trial.on_directml is not OnDevice.UNUSED:
            if trial.timing:
                with suppress(OxinbError):
                    self._time_fully(trial)
            with self._recording_failure(trial):
                self._record(trial, verifier, retried(lambda: self._check_fully(trial, verifier, engine)))
        is_unproven = trial.on_directml is not OnDevice.AGREES and not (trial.objection and candidate._is_rounded)
        if is_unproven or trial.seconds < _QUICK_SECONDS:
            self._check_rewrite(trial, verifier, thorough=True)
        if trial.timing and STEADY_SHAPES in candidate._permissions and not trial.objection:
            with suppress(OxinbError):
                self._time_other_shapes(trial, verifier, rival)
        trial.caveat, trial.is_verified = verifier.caveat(candidate) if candidate.fixes else "", True

    def _check_briefly(self, trial: Trial, verifier: Verifier, engine: Engine) -> Outcome:
        """Check the trial's inputs, and note its start-up before the session has met any others."""
        if (candidate := trial.candidate).provider.max_length:
            outcome = self._check_generation(candidate, verifier, engine, thorough=False)
            trial.start_up = StartUp.of(self._open_generator(candidate, engine))
            return outcome
        if (run := self._open_run(candidate)).session:
            trial.start_up = StartUp.of(run.session)
        examples = verifier.reference.examples[: 1 if _is_tried_briefly(candidate) else None]
        return verifier.check(candidate, engine, run.run, examples)

    def _check_generation(self, candidate: Candidate, verifier: Verifier, engine: Engine, *, thorough: bool) -> Outcome:
        """Check a candidate with a cache of fixed length by the tokens that it generates."""
        assert self.texts
        return self.texts.check(candidate, self._open_generator(candidate, engine), verifier, thorough=thorough)

    def _check_fully(self, trial: Trial, verifier: Verifier, engine: Engine) -> Outcome:
        """Check the rest of the workload, then other sizes, then the branches that no input took."""
        if trial.candidate.provider.max_length:
            return self._check_generation(trial.candidate, verifier, engine, thorough=True)
        candidate, run = trial.candidate, self._open_run(trial.candidate).run
        outcome = trial.directml
        if _is_tried_briefly(candidate):
            outcome = verifier.check(candidate, engine, run, verifier.reference.examples)
        outcome = verifier.check(candidate, engine, run, verifier.resized_examples(candidate), outcome)
        try:
            forced = verifier.check_other_branches(candidate, engine, outcome)
        except RuntimeFailure as failure:
            forced = replace(outcome, objection=str(failure), has_failed=True)
        # A branch that is forced may be fed what it was never meant for, so only a foreseen refusal counts.
        is_foreseen = trial.placement and Effect.REFUSED in set(trial.placement.warnings["kind"])
        if forced.has_failed and not (outcome.objection or is_foreseen):
            return replace(outcome, caveat=f"On a branch that no input took, and that was forced: {forced.objection}")
        return forced

    def _record(self, trial: Trial, verifier: Verifier, outcome: Outcome) -> None:
        """Store the outcome of a run on its provider. Agreement on empty outputs counts as not tested."""
        passed = OnDevice.AGREES if verifier.reference.can_detect_errors else OnDevice.UNTESTED
        trial.directml = outcome
        trial.on_directml = OnDevice.FAILS if outcome.has_failed else OnDevice.DIFFERS if outcome.objection else passed

    @contextmanager
    def _recording_failure(self, trial: Trial) -> Iterator[None]:
        """Store an error of the block as the trial's outcome. Hitting a limit of oxinb's is no verdict."""
        try:
            yield
        except OxinbError as failure:
            self.close()
            if isinstance(failure, RuntimeFailure) and failure.stage is Stage.PLACEMENT:
                objection = str(failure) if RUNTIME in trial.candidate._permissions else ""
                trial.directml, trial.on_directml = Outcome(objection=objection), OnDevice.UNUSED
            else:
                trial.directml = Outcome(objection=str(failure), tested=not is_over_ceiling(failure))
                trial.on_directml = OnDevice.FAILS if trial.directml.tested else OnDevice.UNTESTED

    def _check_rewrite(self, trial: Trial, verifier: Verifier, *, thorough: bool) -> None:
        """Run a changed candidate on the CPU, to tell a wrong rewrite from a fault of its provider."""
        candidate, reference = trial.candidate, verifier.reference
        if candidate.fixes and reference.engine.runs_on == CPU:
            self.close()
            examples = None if thorough else reference.examples
            check = partial(verifier.check_on_cpu, candidate, examples)
            if candidate.provider.max_length:
                check = partial(self._check_generation, candidate, verifier, reference.engine, thorough=thorough)
            try:
                trial.cpu = retried(check)
            except (RuntimeFailure, CannotFix) as failure:
                trial.cpu = Outcome(objection=str(failure))
            except WorkerLost as lost:
                trial.cpu = Outcome(objection=str(lost), tested=False)

    def _open_run(self, candidate: Candidate) -> ProviderRun:
        """Open the candidate's session, or reuse it. Either way its last call had the first inputs."""
        if run := self._runs.get(candidate):
            run.run(self.experiment.workload.first.feeds)
            return run
        self.close()
        engine = self.engine_for(candidate.provider).with_options(label=candidate._label)
        self._runs[candidate] = self._stack.enter_context(replace(self.experiment)).start(
            *engine_and_model(candidate, engine)
        )
        return self._runs[candidate]

    def _open_generator(self, candidate: Candidate, engine: Engine) -> FixedSession:
        """Open the session of a candidate with a cache of fixed length, or reuse it."""
        assert self.texts
        if (key := (candidate, engine.runs_on)) not in self._generators:
            self.close()
            self._generators[key] = self._stack.enter_context(self.texts.open(candidate, engine))
        return self._generators[key]

    def _measure(self, candidate: Candidate, seconds: float) -> LatencyRow:
        """Time a call; for a model with state, a step."""
        if self.texts and candidate.provider.max_length:
            return self.texts.time(self._open_generator(candidate, self.engine_for(candidate.provider)), seconds)
        run, workload = self._open_run(candidate), self.experiment.workload
        if run.session and has_steps(workload):
            return time_steps(run.session, workload, seconds)
        return time_runs([run], seconds).rows[0]

    def _time_fully(self, trial: Trial) -> None:
        """Time a trial for the full `seconds`. Calls without copies are timed afterwards, so as not to disturb it."""
        trial.timing = self._measure(trial.candidate, self._seconds)
        if has_steps(self.experiment.workload) or trial.candidate.provider.max_length:
            return
        if SPLIT not in trial.candidate._permissions and trial.timing.median_ms < self._seconds * 1e3 / 10:
            run = self._open_run(trial.candidate)
            (row,) = time_runs([run], min(self._seconds, TRIAL_SECONDS), on_device=True).rows
            trial.timing.on_device_ms, trial.timing.transfer_ms = row.on_device_ms, row.transfer_ms

    def _time_other_shapes(self, trial: Trial, verifier: Verifier, rival: Trial | None) -> None:
        """Measure what a change of shape costs. One that wins on the user's own sizes in turn needs no permission."""
        sets = [fed for fed in self.experiment.workload.sets if not fed.step]
        if nearest := next(verifier.resized_examples(trial.candidate), None):
            trial.reshape_ms = max(float(self._time_in_turn(trial, [nearest.feeds, sets[0].feeds])[1]) - trial.ms, 0)
        change = next((at for at, fed in enumerate(sets) if fed.shapes != sets[0].shapes), None)
        if change is not None and rival and rival.on_directml is OnDevice.AGREES:
            feeds = [fed.feeds for fed in sets[max(change - _MOST_IN_TURN // 2, 0) :][:_MOST_IN_TURN]]
            if self._time_in_turn(trial, feeds).sum() * NOISE_BAND < self._time_in_turn(rival, feeds).sum():
                trial.waived |= {STEADY_SHAPES}

    def _time_in_turn(self, trial: Trial, sets: Sequence[Feeds]) -> Array:
        """Return each input's milliseconds when they are fed in turn, over and over. The first round is dropped."""
        session = self._open_run(trial.candidate).session
        assert session
        turns = _TURNS if trial.seconds < _QUICK_SECONDS else 1
        ms, _ = session.time_steps([(feeds, {}) for feeds in sets] * (1 + turns))
        return np.asarray(np.median(ms.reshape(-1, len(sets))[1:], axis=0))


def _is_tried_briefly(candidate: Candidate) -> bool:
    """Whether its trial runs the first inputs alone, and leaves the others to its verification."""
    return bool(candidate._permissions) and not candidate._is_quantised
