"""Tries one drawn model on DirectML; and of a faulty one, finds the simplest form and the edges of its fault."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from oxinb.activity import stop_if_cancelled
from oxinb.analyses.hunt.draw import Draw
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.isolate.faults import Examiner, FedModel, Symptom
from oxinb.backends.kernels import cpu_kernels
from oxinb.backends.protocol import Effect
from oxinb.errors import OxinbError
from oxinb.execution.judging.judge import Judge
from oxinb.execution.workload import all_finite
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import Model, graph_of, load_model
from oxinb.placement.place import place
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import WorkerLost, is_over_ceiling
from oxinb.runtime.host import local_host
from oxinb.runtime.memory import growing_at_most
from oxinb.runtime.providers import CPU, DEFAULT, DIRECTML, Provider
from oxinb.runtime.session import WorkerSession
from oxinb.wording import listing, shorten

_MOST_DRAWS = 30
_MOST_BYTES = 2e9  # the models are tiny, so one that takes more has run away


class Outcome(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    REFUSED = "refused"
    CRASHES = "crashes"
    HANGS = "hangs"
    DIFFERS = "differs"  # and no third opinion says who is right
    CPU_WRONG = "the CPU is wrong"
    UNFINISHED = "never finished"


FAULTY = (Outcome.WRONG, Outcome.REFUSED, Outcome.CRASHES, Outcome.HANGS, Outcome.DIFFERS)
_OUTCOMES = {Symptom.CRASH: Outcome.CRASHES, Symptom.HANG: Outcome.HANGS}


@dataclass(frozen=True)
class Trial:
    """The model that an operator's family draws from a seed, with some choices `fixed`."""

    op: str
    seed: str
    fixed: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def drawn(cls, op: str, seed: str) -> "Trial | None":
        """The first that is valid."""
        return next((each for n in range(_MOST_DRAWS) if (each := cls(op, f"{seed}/{n}")).is_valid), None)

    @cached_property
    def _built(self) -> tuple[Draw, Model]:
        FAMILIES[self.op](draw := Draw(self.op, self.seed, self.fixed))
        return draw, load_model(draw.model())

    @property
    def model(self) -> Model:
        return self._built[1]

    @property
    def feeds(self) -> Feeds:
        return self._built[0].feeds

    @property
    def choices(self) -> dict[str, Any]:
        return {name: options[at] for name, (at, options) in self._built[0].choices.items()}

    @cached_property
    @growing_at_most(_MOST_BYTES)
    def is_valid(self) -> bool:
        """Whether the CPU runs it, and gives numbers. Only an operator that it lacks may need its plain form."""
        engine = Engine.cpu(local_host(), "basic")
        as_is = not self.op.startswith("com.microsoft.") or self.op in cpu_kernels(engine.host).operators
        with (
            suppress(OxinbError, ValueError, IndexError),  # numpy's, for choices that do not go together
            WorkerSession(engine, graph_of(self.model), as_is=as_is) as session,
        ):
            return all_finite(session.run(self.feeds)[0])
        return False

    def warnings(self, runtime: str = DEFAULT) -> list[str]:
        """The known faults that `place` foresees without DirectML."""
        meant = Provider(DIRECTML, runtime=runtime)
        found = place(self.model, shapes=shapes_of(self.feeds), observe=False, provider=meant).warnings
        return list(dict.fromkeys(found.loc[found["kind"] != Effect.UNFUSED, "hazard"]))

    @growing_at_most(_MOST_BYTES)
    def run(self, engine: Engine) -> tuple[Outcome, str]:
        stop_if_cancelled()
        examiner, case = Examiner(engine, Judge.of(self.model)), FedModel(graph_of(self.model), self.feeds)
        try:
            fault = examiner.examine(case)
            opinion = examiner.opinion(case, fault) if fault else None
        except WorkerLost as lost:
            if not is_over_ceiling(lost):
                raise  # a worker that cannot be started says nothing of the model
            return Outcome.CRASHES, str(lost)
        if not fault or (opinion and opinion.settled and not opinion.at_fault):
            return Outcome.RIGHT, ""
        if not opinion:
            return _OUTCOMES.get(fault.kind, Outcome.REFUSED), engine.execution.explain(fault.raw)
        outcomes: dict[str | None, Outcome] = {DIRECTML: Outcome.WRONG, CPU: Outcome.CPU_WRONG}
        return outcomes.get(opinion.at_fault, Outcome.DIFFERS), next(iter(fault.wrong.values())).description

    def others(self, name: str) -> Iterator["Trial"]:
        """With each other option of one choice, the simplest first."""
        at, options = self._built[0].choices.get(name, (0, [None]))
        for other in (n for n, each in enumerate(options) if options.index(each) == n and each != options[at]):
            yield replace(self, fixed={**self.fixed, name: other})


def simplest(trial: Trial, engine: Engine) -> Trial:
    """With each choice at its first option, where it stays faulty."""
    for name in trial.choices:
        other = next(trial.others(name), None)
        if other and not other.fixed[name] and other.is_valid and other.run(engine)[0] in FAULTY:
            trial = other
    return trial


def edges(trial: Trial, engine: Engine) -> str:
    """The choices that matter, each with the options at which the fault shows and those at which it does not."""
    found = []
    for name, own in trial.choices.items():
        tried = [
            (each.choices.get(name), each.run(engine)[0] in FAULTY) for each in trial.others(name) if each.is_valid
        ]
        if healthy := [option for option, is_faulty in tried if not is_faulty]:
            faulty = [own, *(option for option, is_faulty in tried if is_faulty)]
            found.append(f"{name}: {_either(faulty)}, not {_either(healthy)}")
    return "; ".join(found) or "always"


def _either(options: list[Any]) -> str:
    return listing((shorten(str(each), 24) for each in options), most=10, last="or")
