"""What each of the explorer's controls does to its state."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from oxinb.analyses.compare.result import Comparison
from oxinb.errors import OxinbError
from oxinb.model.pipeline import Pipeline
from oxinb.results.result import Result
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import CPU
from oxinb.widgets.analyses import ADVICE, ANALYSES, PLACEMENT, RUN
from oxinb.widgets.answers import QUESTIONS
from oxinb.widgets.choice import Choice
from oxinb.widgets.html_page import Press
from oxinb.widgets.jobs import Jobs
from oxinb.widgets.pages import Pages
from oxinb.widgets.settings import Settings
from oxinb.widgets.state import SAVED, Kept, Paging, State
from oxinb.widgets.subject import Subject, open_address


class Actions:
    """A method that takes a Press is the action of that name. Slow work goes to `jobs`."""

    def __init__(self, jobs: Jobs, devices: Mapping[str, DeviceRow]) -> None:
        self.state, self.lock = State(), threading.RLock()  # clicks and jobs both change it
        self._jobs, self._devices = jobs, devices

    def update(self, **changes: Any) -> None:
        with self.lock:
            self.state = replace(self.state, **changes)

    def show(self, opened: Subject | Result, **settings: Any) -> None:
        """Nothing changes until a model has been placed, so a failure leaves the old one on show."""
        fresh: dict[str, Any] = {"beside": {}, "paging": {}, "tab": "where"}
        if isinstance(opened, Result):
            tabs = (tab for tab, each in QUESTIONS.items() if opened._kind in each.analyses)
            fresh["tab"] = next(tabs, "where" if isinstance(opened, Comparison) else SAVED)
            return self.update(choice=None, saved=opened, **fresh)
        before = self.state.choice
        own = before.settings.for_another_model() if before else Settings()
        if (
            before
            and opened.address == before.subject.address != ""
            and opened.graph.inputs == before.subject.graph.inputs
        ):
            own = replace(before.settings, dropped=frozenset())  # the same file, exported again
        self._work_out(PLACEMENT, choice := Choice(opened, replace(own, **settings)))
        self.update(choice=choice, saved=None, **fresh)

    def open(self, press: Press) -> None:
        def work() -> None:
            opened = open_address(press.value)
            if press.file is not None and isinstance(opened, Comparison) and self.state.choice:
                self._put_beside(opened)
            else:
                self.show(opened)

        is_in_no_file = self.state.choice and not self._choice.subject.address and press.value == self.state.address
        if press.value.strip() and not is_in_no_file:
            self._take(work)

    def beside(self, press: Press) -> None:
        self._take(lambda: self._put_beside(open_address(press.value)))

    def changed(self, press: Press) -> None:
        self._take(lambda: self._set(changed=self._model_at(press.value) if press.value.strip() else None))

    def next_stage(self, press: Press) -> None:
        def work() -> None:
            subject = self._choice.subject.followed_by(self._model_at(press.value))
            self._go_on(subject, "with a further stage", replace(self._choice.settings, changed=None, target=""))

        if press.value.strip():
            self._take(work)

    def stage(self, press: Press) -> None:
        choice = self._choice
        whole = choice.subject
        subject = Subject(whole.stages[press.name], (*whole.loading, f"model = model.stages[{press.name!r}]"))
        via = f"stage {press.name}"
        self._jobs.submit("open", "Opening", lambda: self._go_on(subject, via, choice.of_stage(press.name), choice))

    def back(self, _: Press) -> None:
        self._choose(self._choice.before or self._choice)

    def set(self, press: Press) -> None:
        self._choose(replace(self._choice, settings=self._choice.settings.typed(press.name, press.value, press.item)))

    def size(self, press: Press) -> None:
        self._choose(self._choice.resized(press.name, press.value, self.state.sizing))

    def reset(self, _: Press) -> None:
        own = self._choice.settings
        self._choose(replace(self._choice, settings=replace(own.for_another_model(), given=own.given)))

    def start(self, press: Press) -> None:
        def work() -> None:
            choice = self._choice
            if (reread := choice.reread()).subject is not choice.subject:
                self.update(notice=f"'{choice.subject.model.name}' had changed on disk, and was read again.")
            with self.lock:
                self.update(choice=reread if self.state.choice is choice else self.state.choice)
            self._work_out(PLACEMENT, reread)
            self._jobs.changed("")
            self._work_out(press.name, reread, again=press.name != PLACEMENT)

        if press.name not in self._jobs.busy and not Pages(self.state, self._devices, []).obstacle(press.name):
            self._jobs.submit(press.name, "Starting", work)

    def cancel(self, _: Press) -> None:
        self._jobs.cancel()

    def apply(self, press: Press) -> None:
        """Go on with a candidate as the model, and run it beside what it came from."""
        kept = self.state.shown[ADVICE].kept
        assert kept
        advice: Any = kept.result
        model, code = (
            (advice.best, "best") if advice.stages else (advice.candidates[press.name], f"candidates[{press.name!r}]")
        )
        stages = model.provider if isinstance(model, Pipeline) else {"": model.provider}
        on_cpu = frozenset(name for name, each in stages.items() if each._kind == CPU)
        provider = next((each for name, each in stages.items() if name not in on_cpu), None)
        subject = Subject(model, (*kept.choice.subject.loading, f"model = {kept.call.code()}.{code}"))
        own = {name: getattr(provider, name) for name in ("fusion", "optimization", "options", "config") if provider}
        name = provider._address if provider else CPU
        own |= {"provider": name, "on_cpu": on_cpu - {""}, "pin": False, "target": ""}
        settings = replace(kept.choice.settings, changed=None, **own)

        def work() -> None:
            can_run = name not in self._devices or not self._devices[name].why_not
            if can_run:
                self._work_out(RUN, kept.choice)
            choice = self._go_on(subject, f"after {press.name}", settings, kept.choice)
            self._jobs.changed("")
            if can_run:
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

    def _set(self, **settings: Any) -> None:
        with self.lock:
            self.update(choice=self._choice.set(**settings))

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

    def _go_on(self, subject: Subject, via: str, settings: Settings, before: Choice | None = None) -> Choice:
        choice = Choice(subject, settings, before or self._choice, via).fitted()
        self._work_out(PLACEMENT, choice)
        self.update(choice=choice)
        return choice

    def _work_out(self, name: str, choice: Choice, *, again: bool = False) -> None:
        """Keeps the result under the choice that it was made with, whatever is on show by then."""
        analysis, sizing = ANALYSES[name], self.state.sizings.get(choice.feeding_key) or choice.sizing()
        with self.lock:
            self.update(sizings={**self.state.sizings, choice.feeding_key: sizing})
        call, facts = analysis.call(choice, sizing), analysis.facts(choice, sizing)

        def is_same(kept: Kept) -> bool:
            return kept.name == name and kept.facts == facts and kept.choice.root.content == choice.root.content

        if again or not any(map(is_same, self.state.kept)):
            result = call.make(choice.subject.model, **({"tolerance": None} if analysis.rejudged else {}))
            with self.lock:
                others = (each for each in self.state.kept if not is_same(each))
                self.update(kept=(*others, Kept(name, choice, call, facts, result)))
