"""The result of `compare`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare import findings, step_findings
from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.analyses.compare.pictures import PicturePair
from oxinb.analyses.compare.sounds import Sounds
from oxinb.analyses.compare.steps import StepRow
from oxinb.analyses.compare.texts import Text, TextRow, text_rows
from oxinb.analyses.compare.verdict import Verdict, verdict_on
from oxinb.execution.benchmark import Benchmark, LatencyRow
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric
from oxinb.execution.judging.precision import Precision
from oxinb.graph.values import Array
from oxinb.lazy_views import view
from oxinb.paths import PathLike, sparing, user_path
from oxinb.placement.result import Placement
from oxinb.results.findings import Finding
from oxinb.results.result import Result
from oxinb.rows import rows_of, table_of

if TYPE_CHECKING:
    from IPython.display import HTML
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result, kind="comparison"):
    """Speed and agreement of several providers. The first provider is the reference.

    latency: a row for each provider.  errors: a row for each other provider and output; where they disagree,
        `at_fault` is "directml", "cpu", "webgpu" and so on, or None if neither is to blame. Between two
        runtimes of one provider it may be "directml@windowsml". `where` describes an input that oxinb added.
    samples: every timed call, with its round.  inputs: what was fed, without the values.
    steps: for a model with state, a row for each provider and step; else empty.
    stages: for a pipeline, each stage's own comparison, on what the stages before it give on the CPU.
    """

    _HEADLINES = ("winner", "passed", "first_bad_step")
    _DATA_CHARTS = ("pictures", "sounds")
    _TABLES = ("latency", "errors", "inputs")
    _ROWS = MappingProxyType({"latency": LatencyRow, "errors": ErrorRow, "steps": StepRow})
    _CHARTS = ("latency", "distribution", "run_order", "startup", "error", "error_histogram")

    latency: pd.DataFrame
    errors: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    placement: Placement | None
    pace_ms: float = 0.0
    steps: pd.DataFrame = field(default_factory=lambda: table_of(StepRow, []))
    stages: "dict[str, Comparison]" = field(default_factory=dict)
    _texts: tuple[Text, ...] = ()
    _step_notes: tuple[str, ...] = ()
    _metric_name: str = ""
    _threshold: float = 0.0
    _overruled: bool = False  # the metric, by a tolerance
    _exempt: tuple[str, ...] = ()  # from the metric
    _originals: dict[str, str] = field(default_factory=dict)  # of two files: the first's label by the second's
    _pictures: tuple[PicturePair, ...] = field(default=(), metadata={"saved": False})
    _sounds: Sounds | None = field(default=None, metadata={"saved": False})
    _model_notes: tuple[str, ...] = ()
    _fewest_rounds: int = 0  # that give a winner, however far apart the times are
    _model_hash: str = ""
    _one_at_a_time: bool = False
    _unreached: tuple[str, ...] = ()
    _gaps: tuple[str, ...] = ()  # what could hide a fault, and could not be tested
    _known_wrong: str = ""  # why the model is wrong, whatever this run measured
    _precision: str
    _finer: dict[str, str] = field(default_factory=dict)
    _histograms: Array  # a row for each row of `errors`

    @property
    def winner(self) -> str | None:
        """The label of the clearly fastest provider; None when too close to call, or when one did not run.

        For a language model it goes by tokens per second, and else by one call.
        """
        if self._texts:
            return step_findings.winner(self)
        if findings.is_within_drift(self) or self.samples["round"].nunique() < self._fewest_rounds:
            return None
        return Benchmark(self._latencies, self.samples).winner

    @property
    def passed(self) -> bool | None:
        """False if an output, step or stage is beyond its tolerance, None if a fault could be hidden, else True."""
        return self._verdict.passed

    @property
    def texts(self) -> dict[str, str]:
        """For a language model, what each provider writes by itself, up to its end token; without a tokenizer, ids."""
        return {each.provider: each.text for each in self._texts}

    @property
    def first_bad_step(self) -> int | None:
        """The first step that fails, counted from 0."""
        return row.step if (row := step_findings.first_bad(self)) else None

    def with_tolerance(self, tolerance: float | None) -> "Comparison":
        """The same measurements, judged again. None restores the defaults."""
        run = replace(self, _overruled=tolerance is not None)
        judge = Judge(Precision(self._precision, self._finer), tolerance, metric=run._metric)
        stages = {name: each.with_tolerance(tolerance) for name, each in self.stages.items()}
        return replace(run, errors=judge.table(self.errors), steps=judge.table(self.steps), stages=stages)

    def plot_latency(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the median call, with intervals. Save with `ax.figure.savefig("latency.svg")`."""
        return self._plot("latency.plot_latency", ax)

    def plot_distribution(self, ax: "Axes | None" = None) -> "Axes":
        """How the times of each provider's calls are spread."""
        return self._plot("timing.plot_distribution", ax)

    def plot_run_order(self, ax: "Axes | None" = None) -> "Axes":
        """The calls in the order in which they ran, which shows drift and pauses."""
        return self._plot("timing.plot_run_order", ax)

    def plot_startup(self, ax: "Axes | None" = None) -> "Axes":
        """Session creation, the first run and the steady state."""
        return self._plot("latency.plot_startup", ax)

    def plot_error(self, ax: "Axes | None" = None) -> "Axes":
        """Each output's largest error against its tolerance."""
        return self._plot("error.plot_error", ax)

    def plot_error_histogram(self, ax: "Axes | None" = None) -> "Axes":
        """How the errors of each output's elements are spread, against its tolerance."""
        return self._plot("error_histogram.plot_error_histogram", ax)

    def plot_steps(self, ax: "Axes | None" = None) -> "Axes":
        """Each step's error and speed: tokens per second as the cache grows, for a language model."""
        return self._plot("steps.plot_steps", ax)

    def plot_pictures(self, ax: "Axes | None" = None) -> "Axes":
        """An output that is a picture: both sides, and their difference. A saved run or a report holds none."""
        return self._plot("pictures.plot_pictures", ax)

    def plot_sounds(self, ax: "Axes | None" = None, *, rate: int | None = None) -> "Axes":
        """An output that is sound: each provider's waveform and spectrogram. A saved run or a report holds none.

        rate: samples a second, where neither the model nor the files beside it say.
        """
        return view("charts.sounds.plot_sounds")(self, ax, rate)  # type: ignore[no-any-return]

    def play_sounds(self, *, rate: int | None = None) -> "HTML":
        """A player in the notebook for each provider's sound. `rate` is as in `plot_sounds`."""
        return view("sounds.players")(self, rate)  # type: ignore[no-any-return]

    def save_sounds(self, folder: PathLike, *, rate: int | None = None) -> list[Path]:
        """Write each provider's sound into `folder` as WAV, and return the files. `rate` is as in `plot_sounds`."""
        with sparing(self._read):
            return list(view("sounds.save_sounds")(self, user_path(folder), rate))

    @property
    def _metric(self) -> Metric | None:
        is_used = self._metric_name and not self._overruled
        return Metric(self._metric_name, self._threshold, exempt=self._exempt) if is_used else None

    @cached_property
    def _verdict(self) -> Verdict:
        return verdict_on(self)

    @cached_property
    def _steps(self) -> list[StepRow]:
        return rows_of(StepRow, self.steps)

    @cached_property
    def _latencies(self) -> list[LatencyRow]:
        return rows_of(LatencyRow, self.latency)

    @cached_property
    def _errors(self) -> list[ErrorRow]:
        return rows_of(ErrorRow, self.errors)

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables() | ({"steps": self.steps} if len(self.steps) else {})
        if self._texts:
            tables["texts"] = table_of(TextRow, text_rows(self._texts))
        for name in ("latency", "errors") if self.stages else ():
            parts = [getattr(each, name).assign(stage=stage) for stage, each in self.stages.items()]
            stacked = pd.concat([each for each in parts if len(each)] or parts[:1], ignore_index=True)
            tables[f"stage_{name}"] = stacked[["stage", *stacked.columns[:-1]]]
        return tables

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        further = {"steps": len(self.steps) and self.plot_steps, "pictures": self._pictures and self.plot_pictures}
        return (
            super()._charts()
            | {name: each for name, each in further.items() if callable(each)}
            | ({"sounds": self.plot_sounds} if self._sounds and self._sounds.is_certain else {})
            | (self.placement._charts() if self.placement else {})
        )

    def _raw_tables(self) -> dict[str, pd.DataFrame]:
        return {"samples": self.samples}
