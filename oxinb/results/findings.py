"""What a result has to say. One rule orders every summary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import pandas as pd

from oxinb.model.inputs.request import InputRow, ShapeSource, ValueSource
from oxinb.remedies import Audience, Remedy, reworded
from oxinb.results.provenance import Provenance
from oxinb.rows import rows_of
from oxinb.wording import listing


class Severity(IntEnum):
    """The order of a summary. Findings of one severity keep the order in which their analysis gives them."""

    WRONG = auto()  # no other answer matters beside wrong values
    GAP = auto()  # some of what was asked for was not done, so the answer cannot be read without it
    ANSWER = auto()
    WARNING = auto()
    DETAIL = auto()
    NOTE = auto()


class Kind(Enum):
    WRONG_VALUES = "wrong values", Severity.WRONG
    NOT_TESTED = "not tested", Severity.GAP
    INTERRUPTED = "interrupted", Severity.GAP
    PLACEMENT = "placement", Severity.ANSWER
    SPEED = "speed", Severity.ANSWER
    AGREEMENT = "agreement", Severity.ANSWER
    MEMORY = "memory", Severity.ANSWER
    TEXT = "text", Severity.ANSWER
    FAILURE = "failure", Severity.ANSWER
    ADVICE = "advice", Severity.ANSWER
    CHANGE = "change", Severity.ANSWER
    CAVEAT = "caveat", Severity.ANSWER  # puts the answer before it in doubt
    HAZARD = "hazard", Severity.WARNING
    CAUSE = "cause", Severity.WARNING  # more on a fault that another finding reports
    FALLBACK = "fallback", Severity.WARNING
    MEMORY_GROWTH = "memory growth", Severity.WARNING
    MEMORY_BUDGET = "memory budget", Severity.WARNING
    WEAK_TEST = "weak test", Severity.WARNING
    NOISY_TIMING = "noisy timing", Severity.WARNING
    NOTICE = "notice", Severity.WARNING  # what oxinb changed in the model, or noticed about it
    DETAIL = "detail", Severity.DETAIL
    CHOSEN_INPUTS = "chosen inputs", Severity.NOTE
    OUTPUT_DETAIL = "output detail", Severity.NOTE
    TIMING_DETAIL = "timing detail", Severity.NOTE
    NOTE = "note", Severity.NOTE


@dataclass(frozen=True)
class Finding:
    """`nodes` are the ids of those that it is about."""

    kind: Kind
    text: str
    nodes: tuple[str, ...] = ()
    remedy: Remedy | None = None

    @property
    def severity(self) -> Severity:
        return self.kind.value[1]

    def words(self, audience: Audience = Audience.NOTEBOOK) -> str:
        text = reworded(self.text, audience)
        return f"{text} {self.remedy.words(audience)}" if self.remedy else text


SOFTWARE_CAVEAT = "The adapter is software, not a GPU: its outputs count, but its timings do not."


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    """The most important first. One without text is left out."""
    return sorted((each for each in findings if each.text), key=lambda each: each.severity)


def all_of(kind: Kind, texts: Iterable[str]) -> list[Finding]:
    return [Finding(kind, text) for text in texts]


def software_caveat(*origins: Provenance) -> Finding:
    adapters = [adapter for each in origins for adapter in each.adapters]
    software = dict.fromkeys(each.name for each in adapters if each.software)
    if software and not all(each.software for each in adapters):
        return Finding(Kind.CAVEAT, f"The timings on {listing(software)} say nothing about a GPU: it is software.")
    return Finding(Kind.CAVEAT, SOFTWARE_CAVEAT if software else "")


def context(inputs: pd.DataFrame, model_notes: Iterable[str] = ()) -> Iterator[Finding]:
    """What oxinb made up of a result's `inputs`, and what it noticed about the model."""
    rows = [each for each in rows_of(InputRow, inputs) if not each.is_implied]
    if sizes := [f"'{row.name}' {row.shape}" for row in rows if row.shape_from is ShapeSource.OXINB]:
        yield Finding(Kind.CHOSEN_INPUTS, f"oxinb chose the sizes {listing(sizes, most=4)}.", remedy=Remedy.SET_SHAPES)
    if values := [f"'{row.name}' is {row.values}" for row in rows if not row.is_given]:
        text = f"The input values are made up: {listing(values, most=4)}."
        yield Finding(Kind.CHOSEN_INPUTS, text, remedy=Remedy.GIVE_INPUTS)
    for source, kind in ((ValueSource.CUT, Kind.WEAK_TEST), (ValueSource.PREPARED, Kind.CHOSEN_INPUTS)):
        yield from all_of(kind, (f"'{row.name}' is {row.values}." for row in rows if row.values_from is source))
    yield from all_of(Kind.NOTICE, model_notes)
