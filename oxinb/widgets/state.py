"""The explorer's one state. Each result belongs to a version of the model and the settings that made it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side.side_by_side import side_by_side
from oxinb.results.result import Result
from oxinb.views.graph.colouring import Columns
from oxinb.widgets.analyses import ANALYSES, PLACEMENT, RUN, Fact, SizeOf
from oxinb.widgets.calls import Call, words
from oxinb.widgets.choice import Choice, Sizing
from oxinb.widgets.copies import as_fix_of, parting_of
from oxinb.widgets.outputs import with_rate
from oxinb.widgets.settings import Settings
from oxinb.widgets.versions import Origin
from oxinb.wording import listing

VARIANTS, SAVED = "side_by_side", "saved"
_CONTROLS: dict[Fact, str] = {
    "providers": "provider",
    "isolated": "each on its own",
    "allow": "allowed",
    "max_length": "fixed cache",
}


@dataclass(frozen=True, eq=False)
class Kept:
    name: str
    choice: Choice
    call: Call
    sizing: Sizing
    facts: Mapping[Fact, Any]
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
    """`old` is empty for a result of the present settings. Otherwise it says what that was made with."""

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

    `choices`: every version that has been on show, as it was left, by its key.
    `taken`: by a version's key and a result's name, the candidate last downloaded, and where oxinb has written it.
    `refused`: the message is about something typed that was not taken, so starting work must not clear it.
    """

    choice: Choice | None = None
    choices: Mapping[Hashable, Choice] = field(default_factory=dict)
    saved: Result | None = None
    kept: tuple[Kept, ...] = ()
    sizings: Mapping[Hashable, Sizing] = field(default_factory=dict)
    beside: Mapping[str, Comparison] = field(default_factory=dict)
    taken: Mapping[Hashable, tuple[str, str]] = field(default_factory=dict)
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
            root = self.choice.version.root.subject
            return root.address or root.model.name
        return self.saved.model if self.saved else ""

    @property
    def settings(self) -> Settings:
        return self.choice.settings if self.choice else Settings()

    @property
    def key(self) -> Hashable:
        """Of the version or the saved result that is on show."""
        return self.choice.version.key if self.choice else self.saved

    @property
    def stem(self) -> str:
        """For the names of its files."""
        return self.choice.version.stem if self.choice else self.address.replace(".onnx", "")

    @cached_property
    def chain(self) -> list[Choice]:
        """The versions that come from the model in that box, each followed by those that were made from it."""
        if not self.choice:
            return []
        root, order = self.choice.version.root.key, {key: at for at, key in enumerate(self.choices)}
        own = (each for each in self.choices.values() if each.version.root.key == root)
        return sorted(own, key=lambda choice: [order[each.key] for each in choice.version.lineage])

    @cached_property
    def predecessor(self) -> "State | None":
        """What a click on the version before the chosen one would show."""
        before = self.choice and self.choice.version.before
        return replace(self, choice=self.choices[before.key]) if before else None

    @property
    def sizing(self) -> Sizing | None:
        """None until the sizes that these settings lead to have been worked out."""
        return self.sizings.get(self.choice.feeding_key) if self.choice else None

    @cached_property
    def shown(self) -> dict[str, Shown]:
        """By analysis: its result for these settings, or else the version's nearest, marked as old."""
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
        return {label: self._judged(each) for label, each in self.kept_runs.items()}

    @cached_property
    def kept_runs(self) -> dict[str, Kept]:
        """Those of every version in the chain, labelled by provider and version, and by whatever else differs."""
        keys = {each.version.key for each in self.chain}
        kept = [each for each in self.kept if each.name == RUN and each.choice.version.key in keys]
        told = dict.fromkeys(name for each in kept for name in each.facts if name != "providers")
        varying = [name for name in told if any(each.facts.get(name) != kept[0].facts.get(name) for each in kept)]
        found: dict[str, Kept] = {}
        for each in kept:
            others = (f"{_short(name)} {words(each.facts[name])}" for name in varying if name in each.facts)
            label = ", ".join([f"{words(each.facts['providers'])} {each.choice.version.via}".strip(), *others])
            found[f"{label} #{len(found) + 1}" if label in found else label] = each
        return found

    @property
    def code(self) -> str:
        if not (self.choice and self.sizing):
            return ""
        names = [name for name in ANALYSES if name in (PLACEMENT, RUN) or name in self.current]
        calls = (f"{name} = {ANALYSES[name].call(self.choice, self.sizing).code()}" for name in names)
        given, original = self.choice.settings.given, self.choice.version.original
        unwritten = [f"inputs = ...  # {given.words}"] if given and given is self.choice.inputs else []
        first = [*original.loading, "original = model"] if original else []
        return "\n".join(["import oxinb\n", *unwritten, *first, *self.choice.subject.loading, *calls])

    def current_result(self, name: str) -> Any:
        """One entry of `current`, or None, without working out the others."""
        return shown.result if (shown := self._shown(name)) and not shown.old else None

    def _judged(self, kept: Kept) -> Result:
        """By the tolerance on show. A fix's run cannot see that the copy which it came from is wrong, so it is told."""
        result = kept.judged(self.settings.tolerance)
        is_run_of_fix = kept.name == RUN and kept.choice.version.origin is Origin.ADVICE
        parting = parting_of(replace(self, choice=kept.choice)) if is_run_of_fix else None
        return as_fix_of(result, parting) if parting else result

    def _shown(self, name: str) -> Shown | None:
        """The nearest is of the same provider if it can be, then differs in the fewest settings, then is the latest."""
        if not (choice := self.choice):
            return None
        own = [
            each for each in reversed(self.kept) if (each.name, each.choice.version.key) == (name, choice.version.key)
        ]
        wanted = {each: ANALYSES[name].facts(choice, self.sizing or each.sizing) for each in own}

        def distance(kept: Kept) -> tuple[bool, int]:
            differing = _differing(kept.facts, wanted[kept])
            return not {"provider", "providers"}.isdisjoint(differing), len(differing)

        if not (nearest := min(own, key=distance, default=None)):
            return None
        is_current = self.sizing and nearest.facts == wanted[nearest]
        result = self._judged(nearest)
        result = with_rate(result, self.settings.rate) if isinstance(result, Comparison) else result
        return Shown(result, "" if is_current else _made_with(nearest, wanted[nearest]), nearest)


def _short(fact: Fact) -> str:
    return fact.input if isinstance(fact, SizeOf) else fact


def _differing(then: Mapping[Fact, Any], now: Mapping[Fact, Any]) -> list[Fact]:
    return [name for name in {**then, **now} if then.get(name) != now.get(name)]


def _made_with(kept: Kept, now: Mapping[Fact, Any]) -> str:
    """Where nothing is known to differ, the new sizes have not been worked out yet."""
    parts = []
    for name in _differing(kept.facts, now) or [name for name in now if isinstance(name, SizeOf)]:
        before = words(kept.facts.get(name))
        is_rewritten = kept.facts.get(name) != now.get(name) and before == words(now.get(name))
        parts.append(f"{_CONTROLS.get(name, name)}: {before}{' as it was then' if is_rewritten else ''}")
    return f"Made with {listing(parts, most=3) if parts else 'other settings'}."


@lru_cache(16)
def _columns(result: Result) -> Columns:
    return result._node_columns()


@lru_cache(16)
def _together(runs: tuple[Comparison, ...], labels: tuple[str, ...]) -> Result:
    return side_by_side(*runs, labels=labels)
