"""Draws the explorer from its state, and from nothing else."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import pandas as pd

from oxinb.advice.candidate import ORIGINAL
from oxinb.advice.move import PERMISSION_WORDS
from oxinb.advice.result import Advice
from oxinb.analyses.compare import texts
from oxinb.analyses.compare.result import Comparison
from oxinb.backends.tables.target import target_names
from oxinb.model.io.sources import sample_names
from oxinb.placement.result import Placement
from oxinb.remedies import Audience, reworded
from oxinb.results.findings import Finding, Kind
from oxinb.results.result import RECORDED, Result, recording_names
from oxinb.results.summary import Summary
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import CPU, DIRECTML, Provider, in_runtime, title_of
from oxinb.views.graph.svg import graph_svg
from oxinb.views.html import templates
from oxinb.views.links import Links
from oxinb.views.theme import chart_image
from oxinb.widgets.analyses import ADVICE, ANALYSES, ISOLATION, PLACEMENT, RUN, sweep_points, sweepable
from oxinb.widgets.answers import BAD, GOOD, QUESTIONS, Answer, leaves_as_it_is
from oxinb.widgets.calls import words
from oxinb.widgets.copies import Parting, parting_of
from oxinb.widgets.fix_options import changed_options
from oxinb.widgets.fixes import Fix
from oxinb.widgets.outputs import needs_rate, sounds_of, texts_of
from oxinb.widgets.settings import LISTS, Settings
from oxinb.widgets.state import SAVED, VARIANTS, Paging, State
from oxinb.widgets.subject import Subject
from oxinb.widgets.tables import TablePage, table_page
from oxinb.widgets.versions import Origin, Version
from oxinb.wording import listing, shorten

TITLES = {
    PLACEMENT: "Placement",
    RUN: "Run",
    "layer_errors": "Layers",
    "isolation": "Reproducer",
    "profile": "Profile",
    "sweep": "Sweep",
    ADVICE: "Advice",
    VARIANTS: "Runs side by side",
    SAVED: "Saved result",
}
# A run answers two questions. Each tab has its own charts and tables of it, and leaves out the other's findings.
_ON_A_TAB = {
    ("right", RUN): "pictures sounds error error_histogram steps errors stage_errors inputs",
    ("fast", RUN): "latency distribution run_order startup steps stage_latency",
    ("right", VARIANTS): "error overview",
    ("fast", VARIANTS): "latency overview differences",
    ("where", PLACEMENT): "operators transfers causes warnings memory",
    ("fast", "profile"): "parts nodes operators table",
    ("right", "layer_errors"): "errors table",
    ("fast", "sweep"): "latency throughput memory table reshaping",
    ("change", ADVICE): "candidates tradeoff table",
}
_NOT_ON_A_TAB = {
    "right": (Kind.SPEED, Kind.NOISY_TIMING, Kind.TIMING_DETAIL, Kind.MEMORY),
    "fast": (Kind.AGREEMENT, Kind.WEAK_TEST, Kind.HAZARD, Kind.CAUSE, Kind.WRONG_VALUES, Kind.OUTPUT_DETAIL),
}
_NO_OPTIONS = (
    "provider",
    "seconds",
    "shapes",
    "given",
    "isolated",
    "over",
    "points",
    "allow",
    "goal",
    "allowed_length",
    "prompt",
    "chat",
    "rate",
    "outputs",
    "language",
    "folder",
)


@dataclass(frozen=True)
class Section:
    """One result as a tab shows it."""

    summary: Summary
    links: Links
    charts: list[str]
    chart: str
    picture: str
    tables: dict[str, TablePage]

    def pieces(self, finding: Finding) -> list[tuple[str, str]]:
        """Split a finding's words into pieces, each with the id of the node that it leads to, if any."""
        return self.links.split(finding.words(Audience.WIDGET))


@dataclass(frozen=True)
class Code:
    """`opens` says which file that is, and `note` what else is to be known of it."""

    text: str
    opens: str
    note: str = ""


@lru_cache(64)
def _picture(result: Result, chart: str) -> str:
    return base64.b64encode(chart_image(result, chart)).decode()


@lru_cache(64)
def _answer(tab: str, result: Result) -> Answer:
    return QUESTIONS[tab].answer(result)


@lru_cache(64)
def _findings(result: Result) -> list[Finding]:
    """Without a run's texts, which have a place of their own."""
    written = list(texts.findings(result._texts)) if isinstance(result, Comparison) else []
    return [each for each in result._ordered_findings() if each not in written]


@lru_cache(4)
def _links(placement: Placement | None, subject: Subject | None) -> Links:
    nodes = subject.graph.file_nodes.values() if subject else ()
    return Links(placement, [(each.name, each.id) for each in nodes])


@lru_cache(4)
def _graph_picture(placement: Placement) -> str:
    return base64.b64encode(graph_svg(placement).encode("utf-8", "replace")).decode()


@dataclass(frozen=True)
class Pages:
    """What the templates may ask. `devices` are by the provider's name, and `busy` names the jobs under way."""

    state: State
    devices: Mapping[str, DeviceRow]
    busy: list[str]

    def draw(self, template: str) -> str:
        names = {"questions": QUESTIONS, "analyses": ANALYSES, "lists": LISTS, "titles": TITLES}
        own = {
            "page": self,
            "state": self.state,
            "settings": self.settings,
            "reworded": partial(reworded, audience=Audience.WIDGET),
            "allowing": PERMISSION_WORDS,
            "words": words,
        }
        outputs = {"texts_of": texts_of, "sounds_of": sounds_of, "needs_rate": needs_rate}
        return templates.get_template(f"explorer/{template}.html").render(names | own | outputs)

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def applied(self) -> Version | None:
        """The chosen version, if advice made it."""
        version = self.state.choice and self.state.choice.version
        return version if version and version.origin is Origin.ADVICE else None

    @property
    def before(self) -> "Pages | None":
        return replace(self, state=self.state.predecessor) if self.state.predecessor else None

    @cached_property
    def parting(self) -> Parting | None:
        return parting_of(self.state)

    @property
    def has_no_advice(self) -> bool:
        return ADVICE in self.state.shown and leaves_as_it_is(self.state.shown[ADVICE].result)

    @property
    def is_finished(self) -> bool:
        """True if advice has been applied, and has no more to offer."""
        return bool(self.applied and self.has_no_advice)

    @property
    def is_as_verified(self) -> bool:
        """False once the session options of a fix have been changed, or its shapes pinned."""
        choice, own = self.state.choice, self.settings
        return not (choice and (changed_options(choice.subject.model, own) or own.threads or own.pin))

    @property
    def changes(self) -> list[str]:
        """What advice did to make the chosen version."""
        subject = self.applied.subject if self.applied else None
        models = (subject.stages.values() or [subject.model]) if subject else ()
        whole = getattr(subject and subject.model, "_unsplit", None)
        return [change for each in (whole, *models) for change in getattr(each, "changes", ())]

    @property
    def samples(self) -> dict[str, list[str]]:
        return {
            "Models": [f"sample:{name}" for name in sample_names()],
            "Recorded results": [RECORDED + name for name in recording_names()],
        }

    @property
    def targets(self) -> list[str]:
        return list(target_names())

    def switch_label(self, name: str) -> str:
        row, title = self.devices[name], _provider_title(name)
        return f"{title} (unavailable)" if not row.usable else f"{title} (software)" if row.software else title

    @property
    def options_set(self) -> int:
        plain, own = Settings(), self.settings
        return sum(getattr(own, e.name) != getattr(plain, e.name) for e in fields(own) if e.name not in _NO_OPTIONS)

    @property
    def sizes(self) -> dict[str, str]:
        """The text of each dimension's box."""
        choice, sizing = self.state.choice, self.state.sizing
        found = {}
        for label, (name, axis) in choice.dimensions(sizing).items() if choice else ():
            asked: Any = self.settings.shapes.get(name, self.settings.shapes.get(label, ""))
            asked = asked[axis] if hasattr(asked, "__len__") and asked else asked
            found[label] = str(sizing.sizes[name][axis] if sizing and name in sizing.sizes else asked)
        for name in choice.unranked(sizing) if choice else ():
            whole: Any = self.settings.shapes.get(name, ())
            found[name] = ", ".join(map(str, whole))
        return found

    @property
    def context(self) -> str:
        """What the answers are about."""
        state, sizing = self.state, self.state.sizing
        if state.saved:
            return f"A saved result: open its model to run it here. {state.saved._origin()}"
        device = self.devices.get(self.settings.provider)
        if device and device.why_not:
            return f"{_provider_title(self.settings.provider)} cannot run here. {device.why_not}"
        fed = [f"{shorten(name, 24)} {list(each)}" for name, each in sizing.sizes.items()] if sizing else []
        original = state.choice and state.choice.version.original
        values = "your values" if sizing and sizing.own else "made-up values"
        parts = (
            fed and f"Fed {listing(fed, most=2)}, {values}",
            original and f"against {original.model.name}",
            "the graph shows what DirectML would take" if self.settings.provider == CPU else device and device.adapter,
            device and device.through_wine and "through Wine",
        )
        return " · ".join(str(each) for each in parts if each)

    def answer(self, tab: str) -> Answer | None:
        shown = self.state.shown.get(QUESTIONS[tab].analyses[0])
        if self.parting and tab == "change" and (shown or self.applied):
            return Answer("Mend the copy", str(self.parting), BAD)
        if tab == "change" and self.applied and (self.is_finished or not shown):
            run = self.state.current.get(RUN)
            if run and run.passed is False:
                return Answer(f"Applied {self.applied.name}", "But with these settings its outputs differ.", BAD)
            if self.is_finished:
                return Answer("Nothing more to change", f"Keep this version, with {self.applied.name}.", GOOD)
            return Answer(f"Applied {self.applied.name}", " ".join(self.changes), GOOD)
        return _answer(tab, shown.result) if shown else None

    def old(self, tab: str) -> str:
        shown = self.state.shown.get(QUESTIONS[tab].analyses[0])
        return shown.old if shown else ""

    def obstacle(self, name: str) -> str:
        """Why an analysis cannot be started, and what to do instead."""
        choice, device = self.state.choice, self.devices.get(self.settings.provider)
        if not choice:
            return "Open a model to run it here."
        if device and device.why_not and name not in (PLACEMENT, ADVICE):
            return "This provider cannot run here. Choose another, or open a recorded result from Samples."
        if name == PLACEMENT and device and device.why_not and choice.on_device._kind != DIRECTML:
            return "This provider cannot run here, and cannot be predicted. Choose another."
        if name == ADVICE and getattr(choice.subject.model, "_unsplit", None):
            return "Advice has split this version between devices. To try other fixes, choose the version before it."
        if name == ADVICE and self.applied and self.settings.max_length:
            return "This version has a cache of fixed length. To try other fixes, choose the version before it."
        if choice.subject.stages and not ANALYSES[name].whole:
            return "This is for one model. Open a stage:"
        if name == "sweep" and not sweepable(choice, self.state.sizing):
            if sweepable(choice, None):
                return "Your own inputs settle the sizes. To vary them, clear Inputs under Options."
            if choice.unranked(None):
                return "The file declares no shape to vary. Give one under Options and Run, for each size in turn."
            return "Every size is fixed in the file. Export it with a dynamic axis to sweep it, or profile this size."
        return ""

    @property
    def sweeping(self) -> tuple[list[str], str, str]:
        """The dimensions, the one that is chosen, and its sizes."""
        choice, sizing = self.state.choice, self.state.sizing
        label, points = sweep_points(choice, sizing) if choice and sizing else ("", ())
        return sweepable(choice, sizing) if choice else [], label, ", ".join(map(str, points))

    def section(self, name: str) -> Section:
        state, shown = self.state, self.state.shown[name]
        result, wanted = shown.result, _ON_A_TAB.get((state.tab, name), "").split()
        links = Links(None) if name == VARIANTS else self._links  # ids and names mean other nodes in other models
        left_out = _NOT_ON_A_TAB.get(state.tab, ()) if name in (RUN, VARIANTS) else ()
        found = [each for each in _findings(result) if each.kind not in left_out]

        def chosen(names: Any) -> list[str]:
            return [each for each in wanted or names if each in names]

        charts, tables = chosen(result._charts()), result._tables()
        if name == VARIANTS:  # its table says the rest
            tables = {each: tables[each] for each in ("overview", "differences")}
        elif name == ADVICE and state.predecessor:  # what it calls the original is this version
            tables["table"] = result.table.replace({"candidate": {ORIGINAL: "this version"}})
            if self.has_no_advice:
                text = (
                    "No fix that was tried and is allowed helps it."
                    if self.parting
                    else "Nothing more to change: keep this version."
                )
                charts, found[:1] = [], [Finding(Kind.ADVICE, text)]
        elif isinstance(result, Comparison) and state.tab == "right" and len(result.steps):
            tables["steps"] = _judged_steps(result)
            if result.first_bad_step is not None:
                wanted = ["steps", *(each for each in wanted if each != "steps")]
                charts = chosen(charts)
        if self.parting and name in (ISOLATION, ADVICE):
            found.insert(0, Finding(Kind.WRONG_VALUES, self.parting.warning))
        chart = picked if (picked := state.charts.get(f"{state.tab} {name}", "")) in charts else ""
        chart = chart or (charts[0] if charts and name not in (PLACEMENT, VARIANTS) else "")
        pages = {
            each: table_page(result._kind, each, tables[each], state.paging.get(f"{name} {each}", Paging()), links)
            for each in chosen(tables)
            if len(tables[each])
        }
        return Section(Summary.of(found), links, charts, chart, chart and _picture(result, chart), pages)

    def can_take(self, advice: Advice, candidate: str) -> bool:
        return candidate in advice._candidates and bool(advice._candidates[candidate].fixes)

    def code_of(self, source: str) -> Code | None:
        """For the chosen version; or for the advice's best, until another of its candidates is downloaded."""
        choice = self.state.choice
        name, path = self.state.taken.get((self.state.key, source), ("", ""))
        if choice and source != ADVICE:
            fix = Fix.of(choice)
        else:
            advice = self.state.shown[ADVICE].result
            if self.is_finished or not (advice._candidates or advice._pipeline):
                return None
            if not self.can_take(advice, name):
                name, path = ADVICE if advice.stages else advice._best.candidate, ""
            fix = Fix.offered(advice, name, self.state.stem)
            if not (advice.stages or self.can_take(advice, name)):  # the file as it is
                own = advice.model
                if choice:
                    own = Fix.of(choice).model_file if self.applied else choice.subject.file
                return Code(fix.code(self.settings.language, own), own)
        if fix.is_one_file:
            return Code(fix.code(self.settings.language, path), path or fix.file, fix.note)
        return Code(
            fix.code(self.settings.language), f"{path or fix.file}, from the folder that you unzip it into", fix.note
        )

    def table_names(self, result: Result) -> list[str]:
        return list(result._tables() | result._raw_tables())

    @property
    def graph_picture(self) -> str:
        shown = self.state.shown.get(PLACEMENT)
        return _graph_picture(shown.result) if shown else ""

    @cached_property
    def _links(self) -> Links:
        shown = self.state.shown.get(PLACEMENT)
        return _links(shown and shown.result, shown.kept.choice.subject if shown and shown.kept else None)


def _provider_title(name: str) -> str:
    provider = Provider(name)
    title = "CPU" if name == CPU else title_of(provider._kind)
    return in_runtime(title if provider._device_id is None else f"{title} {provider._device_id}", provider.runtime)


def _judged_steps(run: Comparison) -> pd.DataFrame:
    """Without the reference's rows, which have no error, and with those that fail first."""
    judged = run.steps[run.steps["passed"].notna()]
    return judged.sort_values(["passed", "step"], kind="stable") if len(judged) else run.steps


def by_switch_name(rows: list[DeviceRow]) -> dict[str, DeviceRow]:
    """The adapter that DirectML takes by default needs no number, in either runtime."""
    usual = next((row.provider for row in rows if row.default), DIRECTML)
    parts = (row.provider.partition("@") for row in rows)
    names = ((DIRECTML if name == usual else name) + at + runtime for name, at, runtime in parts)
    return dict(zip(names, rows, strict=True))
