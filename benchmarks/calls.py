"""Times each public call against its floor: the sessions and calls that it cannot avoid, in bare ONNX Runtime.

    python -m benchmarks.calls [MODEL...] [JOB...]

That prints only the rows and models named, and leaves the table as it is.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import oxinb
from oxinb.runtime.host import COMMAND_VARIABLE, directml_host, stop_workers
from oxinb.widgets.html_page import Press
from scripts.public_models import ExportedModel

_EXPORTER = ("torch==2.13.0", "transformers==4.57.6", "onnx")
MODELS: dict[str, tuple[ExportedModel, dict[str, Any]]] = {
    "dinov2": (ExportedModel("dinov2", _EXPORTER), {"pixel_values": (1, 3, 224, 224)}),
    "wav2vec2": (ExportedModel("wav2vec2", _EXPORTER), {"input_values": (1, 16000)}),
}
_TWO_CPUS = ("cpu", "cpu")
_CALLS = 6  # for each provider of a comparison: three sets of inputs, and three rounds of timing
# The model comes on standard input, because Wine's sandbox does not see this machine's files.
_ON_DIRECTML = """
import pathlib, sys, tempfile, time, onnxruntime as ort
def seconds():
    start = time.perf_counter()
    session = ort.InferenceSession(file, providers=[("DmlExecutionProvider", {"device_id": 0})], enable_fallback=False)
    return time.perf_counter() - start
with tempfile.TemporaryDirectory() as folder:
    (file := pathlib.Path(folder, "model.onnx")).write_bytes(sys.stdin.buffer.read())
    print(min(seconds(), seconds()))
"""


def _seconds(work: Callable[[], object], repeat: int = 1) -> float:
    """The fastest of `repeat` runs."""
    times = []
    for _ in range(repeat):
        gc.collect()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


@dataclass
class Subject:
    """A model's file, and the seconds that bare ONNX Runtime takes over it. Each is measured when first needed."""

    file: Path
    shapes: dict[str, Any]
    scratch: Path

    @cached_property
    def reading(self) -> float:
        return _seconds(lambda: onnx.load(self.file), 3)

    @cached_property
    def session(self) -> float:
        return _seconds(lambda: onnxruntime.InferenceSession(self.file), 3)

    @cached_property
    def call(self) -> float:
        session = onnxruntime.InferenceSession(self.file)
        return _seconds(lambda: session.run(None, self._feeds), 3)

    @cached_property
    def every_tensor(self) -> float:
        """A session that has every tensor as an output, and one call of it."""
        model = onnx.load(self.file)
        names = (name for node in model.graph.node if node.op_type != "Constant" for name in node.output)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        onnx.save(model, exposed := self.scratch / "exposed.onnx")
        return _seconds(lambda: onnxruntime.InferenceSession(exposed).run(None, self._feeds), 2)

    @cached_property
    def directml_session(self) -> float:
        command = [*directml_host().command, "-c", _ON_DIRECTML]
        return float(subprocess.check_output(command, input=self.file.read_bytes()))

    @cached_property
    def python_start(self) -> float:
        return _seconds(lambda: _python("-c", "import onnxruntime"), 3)

    def floor(self, sessions: int, calls: int = 0) -> float:
        return sessions * self.session + (calls and calls * self.call)

    def changed_copy(self) -> Path:
        """Another file that gives the same results."""
        model = onnx.load(self.file)
        model.doc_string = "changed"
        onnx.save(model, copy := self.scratch / "changed.onnx")
        return copy

    @property
    def _feeds(self) -> dict[str, Any]:
        return {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in self.shapes.items()}


Timing = tuple[float, float]  # oxinb's seconds, and the floor's


def _session(model: Subject) -> Timing:
    def run_once() -> None:
        with oxinb.Session(model.file, "cpu", shapes=model.shapes) as session:
            session.run()

    return _seconds(run_once), model.floor(1, 1)


def _compare(model: Subject) -> oxinb.Comparison:
    return oxinb.compare(model.file, _TWO_CPUS, shapes=model.shapes, seconds=0)


def _compare_models(model: Subject) -> Timing:
    changed = model.changed_copy()
    seconds = _seconds(lambda: oxinb.compare_models(model.file, changed, ["cpu"], shapes=model.shapes, seconds=0))
    return seconds, model.floor(3, 2 * _CALLS)


def _sweep(model: Subject) -> Timing:
    sizes = {name: [shape, (2, *shape[1:])] for name, shape in model.shapes.items()}
    seconds = _seconds(lambda: oxinb.sweep(model.file, sizes, providers=["cpu"], seconds=0))
    return seconds, model.floor(2, 4 * (1 + 2))  # a first call and three rounds, at a batch of 1 and of 2


def _advise(model: Subject) -> Timing:
    found = []
    seconds = _seconds(lambda: found.append(oxinb.advise(model.file, allow=("pin",), shapes=model.shapes, seconds=0)))
    return seconds, int(found[0].table["cpu_nodes"].notna().sum()) * model.floor(2, 3)


def _explorer_run(model: Subject) -> Timing:
    explorer = oxinb.explore(model.file, shapes=model.shapes)
    explorer._actions.set(Press("set", "provider", value="cpu"))
    seconds = _seconds(explorer.measure)
    assert explorer.run
    return seconds, model.floor(2, 2 * 3) + explorer.run.samples["ms"].sum() / 1e3


def _report(model: Subject) -> Timing:
    run = _compare(model)
    return _seconds(lambda: run.report(model.scratch / "report.html")), 0


def _command(model: Subject) -> Timing:
    return _seconds(lambda: _python("-m", "oxinb", "place", model.file)), model.python_start + model.floor(1)


def _directml_session(model: Subject) -> Timing:
    return _seconds(lambda: oxinb.Session(model.file, "directml", fallback=False).close()), model.directml_session


ON_CPU: dict[str, Callable[[Subject], Timing]] = {
    "load": lambda m: (_seconds(lambda: oxinb.load(m.file)), m.reading),
    "Session": _session,
    "place": lambda m: (_seconds(lambda: oxinb.place(m.file, observe=False)), m.floor(1)),
    "compare_targets": lambda m: (_seconds(lambda: oxinb.compare_targets(m.file)), m.floor(1)),
    "scan": lambda m: (_seconds(lambda: oxinb.scan([m.file], observe=False)), m.floor(1)),
    "compare": lambda m: (_seconds(lambda: _compare(m)), m.floor(3, 2 * _CALLS)),
    "compare_models": _compare_models,
    "layer_errors": lambda m: (
        _seconds(lambda: oxinb.layer_errors(m.file, _TWO_CPUS, shapes=m.shapes)),
        2 * m.every_tensor + m.floor(1),
    ),
    "isolate": lambda m: (_seconds(lambda: oxinb.isolate(m.file, "cpu", shapes=m.shapes)), m.floor(2, 2)),
    "sweep": _sweep,
    "profile": lambda m: (_seconds(lambda: oxinb.profile(m.file, shapes=m.shapes)), m.floor(2, 11)),
    "advise": _advise,
    "explore": lambda m: (_seconds(lambda: oxinb.explore(m.file, shapes=m.shapes)), m.floor(1)),
    "explorer-run": _explorer_run,
    "report": _report,
    "command": _command,
}
ON_DIRECTML: dict[str, Callable[[Subject], Timing]] = {
    "directml-Session": _directml_session,
    "directml-place": lambda m: (_seconds(lambda: oxinb.place(m.file, observe=True)), m.directml_session),
}


@contextmanager
def _fresh_worker(on_directml: bool) -> Iterator[None]:
    """Start a worker that has not been sent the model. That is not timed, and nor are late imports for placing."""
    with mock.patch.dict(os.environ, {} if on_directml else {COMMAND_VARIABLE: sys.executable}):
        oxinb.place("sample:cnn_opset22", observe=on_directml)
        yield
        stop_workers()


def _cell(seconds: float, floor: float) -> str:
    return f"{seconds:.2f} s / {floor:.2f} s = {seconds / floor:.1f}" if floor else f"{seconds:.2f} s"


def measure(*names: str) -> dict[str, dict[str, str]]:
    jobs = ON_CPU | ON_DIRECTML
    if unknown := set(names) - {*jobs, *MODELS}:
        sys.exit(f"There is no {', '.join(unknown)}. There are {', '.join([*MODELS, *jobs])}.")
    warnings.simplefilter("ignore", oxinb.OxinbWarning)
    figures: dict[str, dict[str, str]] = {job: {} for job in jobs if job in names or not jobs.keys() & names}
    for name in [name for name in MODELS if name in names] or MODELS:
        export, shapes = MODELS[name]
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(export.fetch(), shapes, Path(folder))
            for job, row in figures.items():
                with _fresh_worker(job in ON_DIRECTML):
                    row[name] = _cell(*jobs[job](subject))
                print(f"{name}, {job}: {row[name]}", flush=True)
    return figures


if __name__ == "__main__":
    measure(*sys.argv[1:])
