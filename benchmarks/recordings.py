"""Records comparisons, sweeps, profiles and advice on a real GPU: `python -m benchmarks.recordings FOLDER [MODEL...]`.

The notebooks open those in data/recorded.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import oxinb
from oxinb.model.io.sources import sample_names
from oxinb.results.result import Result
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

_BATCHES = {
    "ocr_detector": (1, 2, 4),
    **dict.fromkeys(["cnn", "transformer", "ocr_classifier", "magika"], (1, 4, 16, 64)),
}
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


def public_model(name: str) -> oxinb.Model:
    model = oxinb.load({**PUBLIC_MODELS, **MORE_MODELS}[name].fetch())
    model.name = name
    return model


def conv_stack() -> onnx.ModelProto:
    """Eight times Conv and Relu on 1x64x128x128, at opset 22."""
    layers = "".join(f"c{i} = Conv <pads = [1, 1, 1, 1]> (x{i}, w{i}) x{i + 1} = Relu(c{i}) " for i in range(8))
    signature = "(float[1, 64, 128, 128] x0) => (float[1, 64, 128, 128] x8)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 22]> stack {signature} {{{layers}}}')
    weights = np.random.default_rng(0).normal(0, (2 / (64 * 9)) ** 0.5, (8, 64, 64, 3, 3)).astype(np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{i}") for i, each in enumerate(weights))
    return model


def record(name: str, folder: Path) -> None:
    about = PUBLIC_MODELS.get(name)
    model = oxinb.load(about.fetch() if about else conv_stack() if name == "conv_stack" else f"sample:{name}")
    model.name = name
    fed: dict[str, Any] = {"shapes": about.shapes, "inputs": about.inputs} if about else {}

    def keep(result: Result) -> None:
        result.save(folder / f"{name}-{result._kind}.oxinb")
        print(f"{name}: {result.summary}\n", flush=True)

    keep(oxinb.compare(model, seconds=2, fallback=False, **fed))
    keep(oxinb.advise(model, allow=("pin",), **fed))
    if name in _BATCHES:
        keep(oxinb.sweep(model, batch=_BATCHES[name], **fed))


def require_gpu() -> None:
    devices = oxinb.devices()
    if not (devices["default"] & ~devices["software"]).any():
        sys.exit("Recordings need DirectML on a real GPU, and 'oxinb doctor' finds none.")


def main(folder: str, *names: str) -> None:
    require_gpu()
    for name in names or ["conv_stack", *sample_names(), *PUBLIC_MODELS]:
        try:
            record(name, Path(folder))
        except oxinb.OxinbError as error:
            print(f"{name} was not recorded whole. {error}", flush=True)
    for name in () if names else PROFILED:
        oxinb.profile(public_model(name), "directml", runs=5, **FED[name]).save(Path(folder, f"{name}-profile.oxinb"))


if __name__ == "__main__":
    main(*sys.argv[1:])
