"""What each of the explorer's controls does to its state."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from oxinb.analyses.compare.result import Comparison
from oxinb.errors import OxinbError
from oxinb.results.result import Result
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import CPU
from oxinb.widgets.analyses import ADVICE, ANALYSES, ISOLATION, LAYERS, PLACEMENT, RUN
from oxinb.widgets.answers import QUESTIONS
from oxinb.widgets.choice import Choice
from oxinb.widgets.copies import parting_of
from oxinb.widgets.fix_options import first_on_device, verified_settings
from oxinb.widgets.fixes import candidate_of
from oxinb.widgets.html_page import Press
from oxinb.widgets.jobs import Jobs
from oxinb.widgets.pages import Pages
from oxinb.widgets.settings import Settings
from oxinb.widgets.state import SAVED, Kept, Paging, State
from oxinb.widgets.subject import Subject, open_address
from oxinb.widgets.versions import Origin, Version
from oxinb.wording import quoted


class Actions:
    """A method that takes a Press is the action of that name. Slow work goes to `jobs`."""

    def __init__(self, jobs: Jobs, devices: Mapping[str, DeviceRow]) -> None:
        self.state, self.lock = State(), threading.RLock()  # clicks and jobs both change it
        self._jobs, self._devices = jobs, devices

    def update(self, **changes: Any) -> None:
        with self.lock:
            if choice := changes.get("choice"):
                changes["choices"] = {**changes.get("choices", self.state.choices), choice.version.key: choice}
            self.state = replace(self.state, **changes)

    def show(self, opened: Subject | Result, **settings: Any) -> None:
        """Nothing changes until a model has been placed, so a failure leaves the old one on show."""
        fresh: dict[str, Any] = {"paging": {}, "tab": "where"}
        if isinstance(opened, Result):
            tabs = (tab for tab, each in QUESTIONS.items() if opened._kind in each.analyses)
            fresh["tab"] = next(tabs, "where" if isinstance(opened, Comparison) else SAVED)
            return self.update(choice=None, saved=opened, **fresh)
        before = self.state.choice
        if before and opened.address == (root := before.version.root.subject).address != "":
            self._renew(before.version.rewritten() | {root: opened})
            return self._work_out(PLACEMENT, self._choice)
        own = before.settings.for_another_model() if before else Settings()
        own = replace(own, **verified_settings(opened.model), **settings)
        self._work_out(PLACEMENT, choice := Choice(Version(opened), own))
        self.update(choice=choice, saved=None, **fresh)

    def is_rewritten(self) -> bool:
        """Read the chosen version's files again, and say whether that has changed it. If so, the user is told."""
        before = self._choice.version
        self._renew(before.rewritten())
        if self._choice.version.key != before.key:
            self._choose(self._choice)
        return self._choice.version.key != before.key

    def open(self, press: Press) -> None:
        def work() -> None:
            opened = open_address(press.value)
            if press.file is not None and isinstance(opened, Comparison) and self.state.choice:
                self._put_beside(opened)
            else:
                self.show(opened)

        choice = self.state.choice
        is_in_no_file = choice and not choice.version.root.subject.address and press.value == self.state.address
        if press.value.strip() and not is_in_no_file:
            self._take(work)

    def beside(self, press: Press) -> None:
        if press.value.strip():
            self._take(lambda: self._put_beside(open_address(press.value)))

    def remove_run(self, press: Press) -> None:
        kept = self.state.kept_runs.get(press.name)
        beside = {label: run for label, run in self.state.beside.items() if label != press.name}
        self.update(beside=beside, kept=tuple(each for each in self.state.kept if each is not kept))

    def changed(self, press: Press) -> None:
        def work() -> None:
            copy, choice = self._model_at(press.value), self._choice
            before = choice.version.before if choice.version.origin is Origin.COPY else choice.version
            self._go_on(Version(copy, Origin.COPY, copy.model.name, before), choice.settings)

        if press.value.strip():
            self._take(work)
        elif self._choice.version.origin is Origin.COPY:
            self._remove(self._choice.version)

    def next_stage(self, press: Press) -> None:
        def work() -> None:
            stage, choice = self._model_at(press.value), self._choice
            version = Version(choice.subject.followed_by(stage), Origin.JOINED, stage.model.name, choice.version)
            self._go_on(version, replace(choice.settings, target=""))

        if press.value.strip():
            self._take(work)

    def stage(self, press: Press) -> None:
        choice = self._choice
        whole = choice.subject
        subject = Subject(whole.stages[press.name], (*whole.loading, f"model = model.stages[{press.name!r}]"))
        version = Version(subject, Origin.STAGE, press.name, choice.version)
        self._jobs.submit("open", "Opening", lambda: self._go_on(version, choice.of_stage(press.name)))

    def version(self, press: Press) -> None:
        for choice in self._named(press.name):
            self._switch_to(choice)

    def remove_version(self, press: Press) -> None:
        for choice in self._named(press.name):
            self._remove(choice.version)

    def set(self, press: Press) -> None:
        self._choose(replace(self._choice, settings=self._choice.settings.typed(press.name, press.value, press.item)))

    def size(self, press: Press) -> None:
        self._choose(self._choice.resized(press.name, press.value, self.state.sizing))

    def reset(self, _: Press) -> None:
        """A fix keeps the options that it consists of."""
        choice = self._choice
        kept: dict[str, Any] = verified_settings(choice.subject.model) | {"given": choice.settings.given}
        self._choose(replace(choice, settings=replace(choice.settings.for_another_model(), **kept)))

    def start(self, press: Press) -> None:
        def work() -> None:
            self._renew(self._choice.version.rewritten())
            self._work_out(PLACEMENT, choice := self._choice)
            self._jobs.changed("")
            self._work_out(press.name, choice, again=press.name != PLACEMENT)
            if press.name in (ISOLATION, ADVICE) and choice.version.original:
                self._find_parting(choice)

        if press.name not in self._jobs.busy and not Pages(self.state, self._devices, []).obstacle(press.name):
            self._jobs.submit(press.name, "Starting", work)

    def cancel(self, _: Press) -> None:
        self._jobs.cancel()

    def apply(self, press: Press) -> None:
        """Go on with a candidate as the model, and run it beside what it came from."""
        if not (ADVICE in self.state.shown and (kept := self.state.shown[ADVICE].kept)) or self.is_rewritten():
            return
        advice: Any = kept.result
        model, code = candidate_of(advice, press.name), "best" if advice.stages else f"candidates[{press.name!r}]"
        subject = Subject(model, (*kept.choice.subject.loading, f"model = {kept.call.code()}.{code}"))
        name = provider._address if (provider := first_on_device(model)) else CPU
        name = name if self._can_run(name) else kept.choice.settings.provider
        own: dict[str, Any] = {"provider": name, "pin": False, "target": "", "outputs": {}}
        settings = replace(kept.choice.settings, **verified_settings(model), **own).with_habits_of(
            self._choice.settings
        )

        def work() -> None:
            if self._can_run(kept.choice.settings.provider):
                self._work_out(RUN, kept.choice)
            choice = self._go_on(Version(subject, Origin.ADVICE, press.name, kept.choice.version), settings)
            self._jobs.changed("")
            if self._can_run(name):
                self._work_out(RUN, choice)

        if "apply" not in self._jobs.busy:
            self._jobs.submit("apply", "Applying", work)

    def tab(self, press: Press) -> None:
        self.update(tab=press.name)

    def options(self, _: Press) -> None:
        self.update(options_open=not self.state.options_open)

    def chart(self, press: Press) -> None:
        self.update(charts={**self.state.charts, f"{self.state.tab} {press.name}": press.item})

    def sort(self, press: Press) -> None:
        now = self.state.paging.get(press.name, Paging())
        paging = Paging(press.item, now.column != press.item or not now.falling)
        self.update(paging={**self.state.paging, press.name: paging})

    def page(self, press: Press) -> None:
        paging = replace(self.state.paging.get(press.name, Paging()), page=max(int(press.item), 0))
        self.update(paging={**self.state.paging, press.name: paging})

    @property
    def _choice(self) -> Choice:
        if self.state.choice is None:
            raise OxinbError("A saved result is on show. Open a model first.")
        return self.state.choice

    def _can_run(self, provider: str) -> bool:
        return provider not in self._devices or not self._devices[provider].why_not

    def _find_parting(self, copy: Choice) -> None:
        """Isolating and advising hold a copy against itself, so neither sees a fault that is in the file."""
        if self._can_run(copy.settings.provider):
            self._jobs.changed("")
            self._work_out(RUN, copy)
            if parting_of(replace(self.state, choice=copy)):
                self._work_out(LAYERS, copy)

    def _named(self, id: str) -> list[Choice]:
        """Empty for a version that has gone since its button was drawn."""
        return [each for each in self.state.chain if each.version.id == id]

    def _switch_to(self, choice: Choice) -> None:
        self._choose(replace(choice, settings=choice.settings.with_habits_of(self._choice.settings)))

    def _remove(self, version: Version) -> None:
        """With those that were made from it."""
        assert version.before
        choices = self.state.choices
        left = {
            key: own for key, own in choices.items() if all(each.key != version.key for each in own.version.lineage)
        }
        if self._choice.version.key not in left:
            self._switch_to(left[version.before.key])
        self.update(choices=left, choice=self._choice)

    def _renew(self, rewritten: Mapping[Subject, Subject]) -> None:
        """Take each version to the files' present content. The fixes of content that is gone go with it."""
        with self.lock:
            choices, chain, gone = dict(self.state.choices), self.state.chain, []
            renewed: dict[Hashable, Choice] = {}
            for choice in chain:
                del choices[choice.version.key]
                if version := choice.version.renewed(rewritten):
                    fresh = replace(choice, version=version)
                    renewed[choice.version.key] = fresh if version.key == choice.version.key else fresh.fitted()
                else:
                    gone.append(choice.version.label)
            *_, chosen = (renewed[each.key] for each in self._choice.version.lineage if each.key in renewed)
            self.update(choices=choices | {each.version.key: each for each in renewed.values()}, choice=chosen)
            if names := [old.model.name for old, new in rewritten.items() if old.content != new.content]:
                notice = f"{quoted(names)} had changed on disk, and was read again."
                notice += f" {quoted(gone)} came from what it held before, and is gone." if gone else ""
                self.update(notice=notice)

    def _choose(self, choice: Choice) -> None:
        self.update(choice=choice)
        if PLACEMENT not in self.state.current:
            self._jobs.submit(PLACEMENT, "Placing the nodes", lambda: self._work_out(PLACEMENT, self._choice))

    def _take(self, work: Callable[[], None]) -> None:
        """For a path that was typed. If it will not do, its box goes back, and the message says so."""

        def or_say_so() -> None:
            try:
                work()
            except OxinbError as error:
                self.update(refused=True)
                raise OxinbError(f"{error} Nothing has changed: the model is still '{self.state.address}'.") from error

        self._jobs.submit("open", "Opening", or_say_so)

    def _model_at(self, address: str) -> Subject:
        if not isinstance(opened := open_address(address), Subject):
            raise OxinbError(f"'{address}' is a saved result, and this takes a model.")
        return opened

    def _put_beside(self, run: Subject | Result) -> None:
        if not isinstance(run, Comparison):
            raise OxinbError("Only a saved run can stand beside this one, and that file holds something else.")
        label = f"saved: {run._opened_from[0].stem}"
        taken = label in self.state.beside and self.state.beside[label]._opened_from != run._opened_from
        beside = {**self.state.beside, f"{label} #{len(self.state.beside) + 1}" if taken else label: run}
        waiting = "" if self.state.runs else " Press Run to have a run of this model beside it."
        self.update(beside=beside, tab="fast", notice=f"The saved run of '{run.model}' is open.{waiting}")

    def _go_on(self, version: Version, settings: Settings) -> Choice:
        self._work_out(PLACEMENT, choice := Choice(version, settings).fitted())
        with self.lock:  # what it was made from may have been removed meanwhile
            lineage = {each.key: Choice(each, settings.for_another_model()) for each in version.lineage}
            missing = {key: each for key, each in lineage.items() if key not in self.state.choices}
            self.update(choice=choice, choices={**self.state.choices, **missing}, saved=None, paging={})
        return choice

    def _work_out(self, name: str, choice: Choice, *, again: bool = False) -> None:
        """Keeps the result under the choice that it was made with, whatever is on show by then."""
        analysis, sizing = ANALYSES[name], self.state.sizings.get(choice.feeding_key) or choice.sizing()
        with self.lock:
            self.update(sizings={**self.state.sizings, choice.feeding_key: sizing})
        call, facts = analysis.call(choice, sizing), analysis.facts(choice, sizing)

        def is_same(kept: Kept) -> bool:
            return (kept.name, kept.facts, kept.choice.version.key) == (name, facts, choice.version.key)

        if again or not any(map(is_same, self.state.kept)):
            result = call.make(choice.subject.model, **({"tolerance": None} if analysis.rejudged else {}))
            with self.lock:
                others = (each for each in self.state.kept if not is_same(each))
                self.update(kept=(*others, Kept(name, choice, call, sizing, facts, result)))
