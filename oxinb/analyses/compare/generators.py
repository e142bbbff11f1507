"""The session with which each provider of a comparison takes its steps, and the text that it writes there."""

from contextlib import ExitStack
from functools import cached_property

from oxinb.analyses.compare.texts import Text
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.fixed_session import FixedSession, fixed_cache_for, max_length_of
from oxinb.execution.generation import generate_in, steps_and_positions
from oxinb.graph.staged import graphs_in
from oxinb.model.inputs.one_buffer import shared_cache
from oxinb.model.inputs.roles import is_mask
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.failures import Ending, RuntimeFailure, WorkerLost
from oxinb.runtime.providers import DIRECTML
from oxinb.runtime.session import DoesNotFit, WorkerSession

_AFTER_A_PROMPT, _TRANSCRIPT = 32, 224  # tokens


class Generators(ExitStack):
    """By label, `fixed` has the sessions with a fixed cache, and `unfixed` why a pinned provider has none."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment, self._state, self._fed = experiment, experiment.workload.state, experiment.workload.first
        self.fixed: dict[str, FixedSession] = {}
        self.unfixed: dict[str, str] = {}

    def prepare(self, run: ProviderRun) -> str:
        """Set up its fixed cache, if it asks for one. Returns a note on a cache that does not grow.

        Raises RuntimeFailure.
        """
        try:
            fixed = fixed_cache_for(run.engine, run.graph, self._state, self._fed.feeds, self._length)
        except CannotFix as error:
            if max_length_of(run.engine):
                raise
            fixed, self.unfixed[run.label] = None, str(error)
        if fixed:
            self._experiment.report(f"Fixing the cache for {run.label}", 0)
            self.fixed[run.label] = self.enter_context(FixedSession(run.engine, run.graph, fixed, self._fed.feeds))
            self.rest(run)
            return f"'{run.label}' takes its steps with a fixed cache of {fixed.plan['max_length']:,} positions."
        if self.never_copies(run):
            return f"'{run.label}' has past and present in one buffer, as genai_config.json asks."
        return ""

    def session(self, run: ProviderRun) -> WorkerSession:
        assert run.session
        return self.fixed.get(run.label, run.session)

    def never_copies(self, run: ProviderRun) -> bool:
        """Whether its cache only works where it is."""
        shares = run.engine.runs_on == DIRECTML and any(map(shared_cache, graphs_in(run.graph)))
        return shares or run.label in self.fixed

    def rest(self, run: ProviderRun) -> None:
        """Give its memory back, if the sessions do not fit together."""
        if self._experiment.one_at_a_time:
            for session in filter(None, (run.session, self.fixed.get(run.label))):
                session.unload()

    def texts(self, runs: list[ProviderRun]) -> dict[str, Text | None]:
        """By label; None for a provider that fails. Empty if the first does, which is the reference."""
        reference, *others = runs
        # A model that takes no positions does not say how many it has.
        for most in dict.fromkeys((self._length, min(self._length, self._experiment.workload.steps))):
            if most > 1 and (first := self._text(reference, most)):
                rest = {run.label: self._text(run, most) for run in others if run.label not in self.unfixed}
                return {reference.label: first, **rest}
        return {}

    @cached_property
    def _length(self) -> int:
        """As many tokens as there are steps. By default the user's own input gets more, as far as there is room."""
        workload, most = self._experiment.workload, self._experiment.workload.steps
        given = [
            row for row in self._fed.rows if row.is_given and not (row.name in self._state.filled or is_mask(row.name))
        ]
        if given and not workload.asked:
            most = _TRANSCRIPT if any("float" in row.type for row in given) else _AFTER_A_PROMPT
        found = steps_and_positions(graph_of(self._experiment.model), self._state, self._fed.feeds)
        return min(most, found[0]) if found else most

    def _text(self, run: ProviderRun, most: int) -> Text | None:
        self._experiment.report(f"Generating on {run.label}", 0)
        if fixed := self.fixed.get(run.label):
            most = min(most, fixed.max_length - self._fed.feeds[self._state.tokens].shape[-1] + 1)
        try:
            found = generate_in(self.session(run), run.graph, self._state, self._fed.feeds, max(most, 1))
        except (RuntimeFailure, WorkerLost, DoesNotFit) as failure:
            if isinstance(failure, WorkerLost) and failure.ending is not Ending.CRASHED:
                raise
            return None
        finally:
            self.rest(run)
        return Text(run.label, found.text, tuple(found.tokens), found.ended)
