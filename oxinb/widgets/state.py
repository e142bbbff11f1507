"""The explorer's one state. Each result belongs to the model's content and the settings that made it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side.side_by_side import side_by_side
from oxinb.results.result import Result
from oxinb.views.graph.colouring import Columns
from oxinb.widgets.analyses import ANALYSES, PLACEMENT, RUN
from oxinb.widgets.calls import Call, words
from oxinb.widgets.choice import Choice, Sizing
from oxinb.wording import listing

VARIANTS, SAVED = "side_by_side", "saved"
_CONTROLS = {"providers": "provider", "changed": "changed copy", "isolated": "each on its own", "allow": "allowed"}


@dataclass(frozen=True, eq=False)
class Kept:
    name: str
    choice: Choice
    call: Call
    facts: Mapping[str, Any]
    result: Result
    _judged: dict[float | None, Result] = field(default_factory=dict)

    def judged(self, tolerance: float | None) -> Result:
        """The same object each time, because charts are kept by identity."""
        if tolerance is None or not ANALYSES[self.name].rejudged or self.facts.get("metric"):
            return self.result
        if tolerance not in self._judged:
            self._judged[tolerance] = self.result.with_tolerance(tolerance)  # type: ignore[attr-defined]
        return self._judged[tolerance]


@dataclass(frozen=True)
class Shown:
    """`old` is empty for a result of the present model and settings. Otherwise it says what that was made with."""

    result: Any
    old: str = ""
    kept: Kept | None = None


@dataclass(frozen=True)
class Paging:
    column: str = ""
    falling: bool = False
    page: int = 0


@dataclass(frozen=True, eq=False)
class State:
    """It has either a `choice`, or a `saved` result. `beside` are saved runs that stand beside those of the model.

    `refused`: the message is about something typed that was not taken, so starting work must not clear it.
    """

    choice: Choice | None = None
    saved: Result | None = None
    kept: tuple[Kept, ...] = ()
    sizings: Mapping[Hashable, Sizing] = field(default_factory=dict)
    beside: Mapping[str, Comparison] = field(default_factory=dict)
    message: str = ""
    notice: str = ""
    refused: bool = False
    tab: str = "where"
    options_open: bool = False
    charts: Mapping[str, str] = field(default_factory=dict)
    paging: Mapping[str, Paging] = field(default_factory=dict)

    @property
    def address(self) -> str:
        """What the Model box shows."""
        if self.choice:
            return self.choice.subject.address or self.choice.subject.model.name
        return self.saved.model if self.saved else ""

    @property
    def sizing(self) -> Sizing | None:
        """None until the sizes that these settings lead to have been worked out."""
        return self.sizings.get(self.choice.feeding_key) if self.choice else None

    @cached_property
    def shown(self) -> dict[str, Shown]:
        """By analysis: its result for these settings, or else the model's latest, marked as old."""
        if self.saved:
            kind = RUN if isinstance(self.saved, Comparison) else self.saved._kind
            found = {PLACEMENT: self.saved._placed(), kind if kind in ANALYSES else SAVED: self.saved}
            return {name: Shown(each) for name, each in found.items() if each}
        shown = {name: each for name in ANALYSES if (each := self._shown(name))}
        runs = {**self.runs, **self.beside}
        return shown | ({VARIANTS: Shown(_together(tuple(runs.values()), tuple(runs)))} if len(runs) > 1 else {})

    @property
    def current(self) -> dict[str, Any]:
        return {name: each.result for name, each in self.shown.items() if not each.old}

    @cached_property
    def columns(self) -> Columns:
        """What else the graph can be coloured by. An old result's would pass for this graph's."""
        results = self.current.values() if PLACEMENT in self.current else ()
        return {title: values for each in results for title, values in _columns(each).items()}

    @property
    def runs(self) -> dict[str, Any]:
        """Those of the model and of its fixed forms, labelled by variant, and by whatever else differs."""
        kept = self._of_this_model(RUN)
        told = (name for each in kept for name in each.facts if name not in ("model", "providers"))
        varying = [
            name for name in dict.fromkeys(told) if any(e.facts.get(name) != kept[0].facts.get(name) for e in kept)
        ]
        found: dict[str, Any] = {}
        for each in kept:
            others = (
                f"{name.removeprefix('size of ').strip(chr(39))} {words(each.facts.get(name))}" for name in varying
            )
            label = ", ".join([f"{words(each.facts['providers'])} {each.choice.via}".strip(), *others])
            found[f"{label} #{len(found) + 1}" if label in found else label] = each.judged(self._tolerance)
        return found

    @property
    def code(self) -> str:
        if not (self.choice and self.sizing):
            return ""
        names = [name for name in ANALYSES if name in (PLACEMENT, RUN) or name in self.current]
        calls = (f"{name} = {ANALYSES[name].call(self.choice, self.sizing).code()}" for name in names)
        given = self.choice.settings.given
        unwritten = [f"inputs = ...  # {given.words}"] if given and given is self.choice.inputs else []
        return "\n".join(["import oxinb\n", *unwritten, *self.choice.subject.loading, *calls])

    @property
    def _tolerance(self) -> float | None:
        return self.choice.settings.tolerance if self.choice else None

    def _of_this_model(self, name: str) -> list[Kept]:
        root = self.choice and self.choice.root.content
        return [each for each in self.kept if each.name == name and each.choice.root.content == root]

    def _shown(self, name: str) -> Shown | None:
        if not (self.choice and (kept := self._of_this_model(name))):
            return None
        facts = ANALYSES[name].facts(self.choice, self.sizing) if self.sizing else None
        same = [each for each in kept if each.facts == facts]
        latest = (same or kept)[-1]
        return Shown(
            latest.judged(self._tolerance),
            "" if same else _difference(latest.facts, facts or self._known(latest)),
            latest,
        )

    def _known(self, latest: Kept) -> dict[str, Any]:
        """While the sizes are not worked out, those or the inputs are what differs."""
        assert self.choice
        if self.choice.subject.content != latest.choice.subject.content:
            return {"model": None}
        if "inputs" in latest.facts and self.choice.inputs != latest.choice.inputs:
            return {**latest.facts, "inputs": self.choice.inputs}
        return {name: each for name, each in latest.facts.items() if not name.startswith("size")}


def _difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if then["model"] != now["model"]:
        differing = ["model"]
    else:
        differing = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    parts = []
    for name in differing:
        before = words(then.get(name))
        rewritten = " as it was then" if before == words(now.get(name)) else ""
        parts.append(f"{_CONTROLS.get(name, name)}: {before}{rewritten}")
    return f"Made with {listing(parts, most=3) if parts else 'other settings'}."


@lru_cache(16)
def _columns(result: Result) -> Columns:
    return result._node_columns()


@lru_cache(16)
def _together(runs: tuple[Comparison, ...], labels: tuple[str, ...]) -> Result:
    return side_by_side(*runs, labels=labels)
