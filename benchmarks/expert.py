"""Advice against recipes made by hand, and with every permission: `python -m benchmarks.expert FOLDER [MODEL...]`.

It needs a real GPU, and saves the recordings in FOLDER. `measure` quotes those in data/recorded.
"""

import json
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import oxinb
from benchmarks.gpu import require_gpu
from oxinb.advice.candidate import STAY_ON_CPU
from oxinb.advice.move import PERMISSIONS, RUNTIME
from oxinb.graph import walk
from oxinb.paths import bundled
from oxinb.results.result import RECORDED
from oxinb.wording import duration
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

_AT_RUN_TIME = oxinb.Provider("directml", fusion="runtime")
FED: dict[str, dict[str, Any]] = {
    **{name: {"shapes": each.shapes, "inputs": each.inputs} for name, each in PUBLIC_MODELS.items()},
    "yolov8_detector": {"shapes": {"images": (1, 3, 320, 320)}},
    "ocr_recogniser": {"shapes": {"x": (1, 3, 48, 320)}},
    "whisper_encoder": {"shapes": {"input_features": (1, 80, 3000)}},
    "piper": {
        "shapes": {"input": (1, 64)},
        "inputs": PUBLIC_MODELS["piper"].inputs | {"input_lengths": np.array([64])},
    },
    "yolox_detector": {},
    "resnet50": {},
    "distilgpt2": {},
}
PROFILED = ("ocr_classifier", "magika", "silero", "ocr_recogniser", "whisper_encoder")
_TIMES = "recipes.json"


@dataclass(frozen=True)
class Recipe:
    """`asks` is what advise is told. `cut` names the first node on DirectML."""

    asks: dict[str, Any] = field(default_factory=lambda: {"allow": ("steady-shapes",)})
    provider: Any = _AT_RUN_TIME
    cut: str = ""
    budget: float = 30

    def model(self, file: Path) -> Any:
        if not (self.cut or "outputs" in self.asks):
            return file
        proto = onnx.load(file)
        graph, inputs = proto.graph, [each.name for each in proto.graph.input]
        extract = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(proto)).extract_model
        if not self.cut:
            return extract(inputs, self.asks["outputs"])
        between = [next(node for node in graph.node if node.name == self.cut).input[0]]
        front = walk.needed(graph.node, between)[1] & set(inputs)
        stages = {"front": extract(sorted(front), between), "back": extract(between, [e.name for e in graph.output])}
        return oxinb.Pipeline(stages)


RECIPES = {
    **dict.fromkeys(["ocr_detector", "yolov8_detector", "ocr_recogniser"], Recipe()),
    "whisper_encoder": Recipe(
        {"allow": ("pin",), "outputs": ["last_hidden_state"]}, oxinb.Provider("directml", pin=True)
    ),
    "piper": Recipe({"allow": ("split",)}, {"front": "cpu", "back": "directml"}, "/dec/conv_pre/Conv", 90),
}


def public_model(name: str) -> oxinb.Model:
    model = oxinb.load({**PUBLIC_MODELS, **MORE_MODELS}[name].fetch())
    model.name = name
    return model


def _median_ms(model: Any, provider: Any, fed: dict[str, Any]) -> float:
    run = oxinb.compare(model, [provider], seconds=1, trials=1, fallback=False, **fed)
    return float(run.latency["median_ms"].iloc[0])


def against_recipe(name: str, folder: Path) -> None:
    recipe, fed, model = RECIPES[name], FED[name], public_model(name)
    advice = oxinb.advise(model, budget=recipe.budget, **recipe.asks, **fed)
    advice.save(folder / f"{name}-recipe.oxinb")
    times = {
        "advice": _median_ms(advice.best, advice.best.provider, fed),
        "by hand": _median_ms(recipe.model(model._files[0]), recipe.provider, fed),
    }
    file = folder / _TIMES
    known = json.loads(file.read_text("utf-8")) if file.exists() else {}
    file.write_text(json.dumps(known | {name: times}, indent=1) + "\n", "utf-8", newline="\n")


def with_every_permission(name: str, folder: Path) -> None:
    """But for a change of runtime, which `benchmarks.runtimes` is about."""
    allow = [each for each in PERMISSIONS if each != RUNTIME]
    oxinb.advise(public_model(name), allow=allow, budget=60, **FED[name]).save(folder / f"{name}-all-allowed.oxinb")


def profiled(name: str, folder: Path) -> None:
    oxinb.profile(public_model(name), "directml", runs=5, **FED[name]).save(folder / f"{name}-profile.oxinb")


def main(folder: str, *names: str) -> None:
    require_gpu()
    for record, models in ((against_recipe, RECIPES), (with_every_permission, FED), (profiled, PROFILED)):
        for name in (each for each in models if each in names or not names):
            record(name, Path(folder))


def measure() -> dict[str, Any]:
    recipes, allowed, gains, adapters = {}, {}, [], set[str]()
    for name, ms in json.loads((bundled("data") / "recorded" / _TIMES).read_text("utf-8")).items():
        best = oxinb.load_run(f"{RECORDED}{name}-recipe")._best.candidate
        times = f"{duration(ms['advice'])}, by hand {duration(ms['by hand'])}"
        recipes[name] = f"{times}: {ms['advice'] / ms['by hand']:.2f} ({best})"
    for name in FED:
        advice = oxinb.load_run(f"{RECORDED}{name}-all-allowed")
        best, plain = advice._best, advice.table.set_index("candidate")["speedup"][["original", STAY_ON_CPU]]
        adapters.update(each.name for each in advice.provenance.adapters)
        gains.append(best.speedup / plain.max())
        over = f"{best.speedup / plain['original']:.2f}" if plain["original"] > 0 else "wrong on plain DirectML,"
        allowed[name] = f"{over} and {gains[-1]:.2f} times: {best.candidate}, {duration(best.median_ms)}"
    allowed[f"median and least of the second, over these {len(gains)}"] = (
        f"{statistics.median(gains):.2f} and {min(gains):.2f}"
    )
    return {"recorded on": sorted(adapters), "recipe": recipes, "all allowed": allowed}


if __name__ == "__main__":
    main(*sys.argv[1:])
