"""The explorer: ties the controls to the kept results, and those to the pages."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as widgets
import pandas as pd

from oxinb.advice.result import Advice
from oxinb.analyses.compare.result import Comparison
from oxinb.backends.registry import devices
from oxinb.model.inputs.given import Given, first_set
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.runtime.providers import CPU
from oxinb.widgets.analyses import ANALYSES
from oxinb.widgets.choice import Choice, Origin
from oxinb.widgets.dimensions import Dimensions
from oxinb.widgets.jobs import Jobs
from oxinb.widgets.pages import Pages
from oxinb.widgets.picker import Opener, Picker, open_address
from oxinb.widgets.result_cache import ResultCache
from oxinb.widgets.settings import FITTED, Settings
from oxinb.widgets.shown import Shown

_TOLERANCES = {"default": None} | {f"1e{power}": float(f"1e{power}") for power in range(-9, 1)}


def _row(*controls: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(controls).add_class("oxinb-row")


class Explorer:
    """What `oxinb.explore` returns. Its properties give what is on show, and follow the clicks."""

    def __init__(self, source: ModelLike | Result, shapes: Shapes | None, inputs: Given) -> None:
        self._subject: Model | Result | None = None
        self._inputs: Mapping[str, Any] | None = None
        self._origin: Origin | None = None
        self._last_run: Comparison | None = None
        self._lock = threading.RLock()  # clicks and finished jobs both redraw
        self._cache, self._jobs = ResultCache(), Jobs()
        self._pages = Pages(self._jobs.attempt, self._start_analysis, self._apply)
        self._picker = Picker(self._picked)
        self._settings = Settings(devices(), self._changed)
        self._dimensions = Dimensions(self._changed)
        self._seconds = widgets.BoundedFloatText(2, min=0.1, max=3600, description="Seconds", **FITTED)
        self._slider = widgets.SelectionSlider(
            options=list(_TOLERANCES), description="Tolerance", continuous_update=False, style=FITTED["style"]
        )
        self._slider.observe(lambda _: self._jobs.attempt(self._redraw), "value")
        self._run_button = widgets.Button(description="Run", icon="play", button_style="primary")
        self._run_button.on_click(lambda _: self._start_run())
        rows = [
            _row(*self._picker.controls),
            _row(*self._settings.controls),
            _row(self._run_button, self._seconds, self._slider, self._dimensions.box, self._jobs.progress),
        ]
        self._box = widgets.VBox([*rows, self._jobs.message, self._pages.summary, self._pages.tabs])
        for name in ("oxinb-explorer", "tex2jax_ignore", "mathjax_ignore"):
            self._box.add_class(name)
        subject = open_address(source)
        own = (
            first_set(graph_of(subject), inputs, shapes) if isinstance(subject, Model) and inputs is not None else None
        )
        self._open(subject, shapes or {}, own)

    @property
    def model(self) -> Model | None:
        """None while a saved result is on show."""
        return self._subject if isinstance(self._subject, Model) else None

    @property
    def placement(self) -> Placement | None:
        return self._pages.shown.placement

    @property
    def run(self) -> Comparison | None:
        """The comparison on show, judged by the tolerance control."""
        return self._pages.shown.run

    @property
    def runs(self) -> dict[str, Comparison]:
        """Every variant of this model that has been run, by label."""
        return self._cache.runs_of(self._choice(self.model).first_model, self._tolerance) if self.model else {}

    @property
    def results(self) -> dict[str, Result]:
        """What the further tabs show, such as "layer_errors" or "sweep"."""
        return dict(self._pages.shown.more)

    @property
    def node(self) -> "pd.Series[Any] | None":
        """The selected row of `placement.nodes`."""
        if self.placement is None:
            return None
        rows = self.placement.nodes[self.placement.nodes["id"] == self._pages.graph.selected]
        return rows.iloc[0] if len(rows) else None

    @property
    def code(self) -> str:
        """A few lines that give the same results without the widget."""
        return self._pages.shown.code

    def measure(self) -> Comparison | None:
        """Press Run, and wait for the result. None if the run fails; the widget says why."""
        self._jobs.wait()
        self._start_run()
        self._jobs.wait()
        return self.run if self.model and self._cache.run(self._choice(self.model)) else None

    @property
    def _tolerance(self) -> float | None:
        return _TOLERANCES[self._slider.value]

    def _choice(self, model: Model) -> Choice:
        shapes = dict(self._dimensions.shapes)
        return Choice(model, self._settings.provider, shapes, self._inputs, self._seconds.value, self._origin)

    def _picked(self, opener: Opener) -> None:
        self._jobs.say("")
        self._jobs.submit("Opening", lambda: self._open(opener(), {}, None))

    def _open(
        self, subject: Model | Result, shapes: Shapes, inputs: Mapping[str, Any] | None, origin: Origin | None = None
    ) -> None:
        """Nothing changes until the new model has been placed, so a failure leaves the old one on show."""
        if isinstance(subject, Model):
            self._cache.place(replace(self._choice(subject), shapes=shapes, inputs=inputs).settled())
        with self._lock:
            self._subject, self._inputs, self._last_run, self._origin = subject, inputs, None, origin
            declared = graph_of(subject).inputs if isinstance(subject, Model) else {}
            self._dimensions.reset(
                {name: each for name, each in declared.items() if name not in (inputs or {})}, shapes
            )
            self._picker.show((subject._address or subject.name) if isinstance(subject, Model) else subject.model)
            self._redraw()
            self._pages.open_tab("Graph" if isinstance(subject, Model | Placement | Comparison) else "Saved")

    def _changed(self) -> None:
        self._jobs.say("")
        self._jobs.attempt(self._follow_controls)

    def _follow_controls(self) -> None:
        if self.model and self._cache.placement(self._choice(self.model)) is None:
            self._jobs.submit("Placing the nodes", self._place)
        else:
            self._redraw()

    def _place(self) -> None:
        if self.model:
            self._cache.place(self._choice(self.model).settled())
            self._redraw()

    def _start_run(self) -> None:
        if self.model and not self._run_button.disabled:
            self._start(partial(self._cache.measure, self._choice(self.model)))

    def _start_analysis(self, name: str, button: str) -> None:
        if self.model:
            choice = self._choice(self.model)
            self._start(partial(self._cache.analyse, choice, name, ANALYSES[name].offers(choice)[button]))

    def _apply(self, name: str) -> None:
        """Go on with a candidate as the model, and run it beside what it came from."""
        if self.model is None:
            return
        before = self._choice(self.model)
        advising, advice = self._cache.analyses(before)["advice"]
        assert isinstance(advice, Advice)
        candidate, can_run = advice.candidates[name], not self._settings.obstacle

        def work() -> None:
            if can_run and not self._cache.run(before):
                self._cache.measure(before)
            self._open(candidate, before.sizes, before.inputs, Origin(before, advising, name))
            self._settings.set_fusion(candidate.provider.fusion)
            if can_run:
                self._cache.measure(self._choice(candidate))
            self._pages.open_tab("Variants" if can_run else "Graph")

        self._start(work)

    def _start(self, measure: Callable[[], None]) -> None:
        def work() -> None:
            measure()
            self._place()
            self._pages.prepare()

        self._jobs.say("")
        self._jobs.submit("Starting", work)

    def _redraw(self) -> None:
        with self._lock:
            subject, tolerance = self._subject, self._tolerance
            self._run_button.disabled = self.model is None or bool(self._settings.obstacle)
            if isinstance(subject, Model):
                self._pages.show(self._kept(self._choice(subject), tolerance))
            elif subject:
                result = self._cache.judged(subject, tolerance)
                run = result if isinstance(result, Comparison) else None
                remark = "This is a saved result. Pick its model to run it here."
                self._pages.show(Shown(result._placed(), run, {result._kind: result}, saved=result, remark=remark))

    def _kept(self, choice: Choice, tolerance: float | None) -> Shown:
        cache = self._cache
        run, analyses = cache.run(choice), cache.analyses(choice)
        self._last_run = run or self._last_run
        self._dimensions.fill(choice.sizes)
        more = {name: cache.judged(result, tolerance) for name, (_, result) in analyses.items()}
        if variants := cache.variants(choice.first_model, tolerance):
            more[variants._kind] = variants
        remarks = (
            self._settings.obstacle and f"DirectML cannot run here. {self._settings.obstacle}",
            not (self._settings.has_gpu or run) and "For runs recorded on a real GPU, see the samples.",
            self._last_run and not run and "The figures are those of the last run. Press Run for these settings.",
            choice.provider._kind == CPU and "The graph shows what DirectML would take.",
        )
        calls = {"placement": choice.place, "run": choice.compare(tolerance)}
        return Shown(
            placement=cache.placement(choice) or self.placement,
            run=self._last_run and cache.judged(self._last_run, tolerance),
            more=more,
            offers={name: tuple(each.offers(choice)) for name, each in ANALYSES.items()},
            remark=" ".join(str(each) for each in remarks if each),
            code=choice.code(calls | {name: call for name, (call, _) in analyses.items()}),
        )

    def __repr__(self) -> str:
        return repr(self._pages.shown.main)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With a static form too, for a notebook that is read without its kernel."""
        static = self._pages.static_html()
        return {**self._box._repr_mimebundle_(**options), "text/plain": repr(self), "text/html": static}
