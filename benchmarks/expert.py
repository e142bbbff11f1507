"""Advice against recipes made by hand, and with every permission: `python -m benchmarks.expert FOLDER [MODEL...]`.

It needs a real GPU. The second advice of each model is saved in FOLDER, as a recording.
"""

import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import oxinb
from oxinb.advice.candidate import STAY_ON_CPU
from oxinb.advice.fix import COSTS
from oxinb.graph import walk
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

_AT_RUN_TIME = oxinb.Provider("directml", fusion="runtime")
_FED: dict[str, dict[str, Any]] = {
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


@dataclass(frozen=True)
class Recipe:
    """`asks` is what advise is told. `cut` names the first node on DirectML."""

    asks: dict[str, Any] = field(default_factory=lambda: {"allow": ("steady-shapes",)})
    provider: Any = _AT_RUN_TIME
    cut: str = ""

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
    "piper": Recipe({"allow": ("split",)}, {"front": "cpu", "back": "directml"}, "/dec/conv_pre/Conv"),
}


def _median_ms(model: Any, provider: Any, fed: dict[str, Any]) -> float:
    return float(
        oxinb.compare(model, [provider], seconds=1, trials=1, fallback=False, **fed).latency["median_ms"].iloc[0]
    )


def against_recipe(name: str, file: Path) -> None:
    recipe, fed = RECIPES[name], _FED[name]
    advice = oxinb.advise(file, budget=60, **recipe.asks, **fed)
    advised, by_hand = (
        _median_ms(advice.best, advice.best.provider, fed),
        _median_ms(recipe.model(file), recipe.provider, fed),
    )
    print(
        f"{name}: {advice._best.candidate} {advised:.3g} ms, by hand {by_hand:.3g} ms: {advised / by_hand:.2f}",
        flush=True,
    )


def with_every_permission(name: str, file: Path, folder: Path) -> float:
    """The speed-up over the better of plain DirectML and the CPU."""
    model = oxinb.load(file)
    model.name = name
    advice = oxinb.advise(model, allow=COSTS, budget=60, **_FED[name])
    advice.save(folder / f"{name}-advice.oxinb")
    speedups = advice.table.set_index("candidate")["speedup"]
    gain = float(advice._best.speedup / speedups[["original", STAY_ON_CPU]].max())
    print(
        f"{name}: {advice._best.speedup / speedups['original']:.2f} and {gain:.2f} times\n{advice.summary}\n",
        flush=True,
    )
    return gain


def main(folder: str, *names: str) -> None:
    devices = oxinb.devices()
    if not (devices["default"] & ~devices["software"]).any():
        sys.exit("This needs DirectML on a real GPU, and 'oxinb doctor' finds none.")
    gains = []
    for name in names or _FED:
        file = {**PUBLIC_MODELS, **MORE_MODELS}[name].fetch()
        if name in RECIPES:
            against_recipe(name, file)
        gains.append(with_every_permission(name, file, Path(folder)))
    print(f"Over the better of DirectML and the CPU: median {statistics.median(gains):.2f}, least {min(gains):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
