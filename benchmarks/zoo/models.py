"""Eleven public architectures, exported with dynamic axes as their users export them.

The files are skeletons: each large weight is only a mean and a spread, and is filled with seeded random numbers. Times
are those of the trained model. Random networks magnify float16's error, so some fail where trained ones pass.
"""

import lzma
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, helper

from oxinb.graph import walk
from oxinb.paths import atomic_write

_PICTURE, _LARGE_PICTURE = (1, 3, 224, 224), (1, 3, 512, 512)
# Those that are called once, with the shapes to feed.
SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "mobilenet": {"x": _PICTURE},
    "convnext": {"x": _PICTURE},
    "segformer": {"x": _LARGE_PICTURE},
    "vit": {"x": _PICTURE},
    "bert": {"input_ids": (1, 128), "attention_mask": (1, 128)},
    "unet": {"sample": (1, 4, 32, 32), "timestep": (1,), "encoder_hidden_states": (1, 77, 768)},
    "raft": {"a": (1, 3, 256, 256), "b": (1, 3, 256, 256)},
    "deeplab": {"x": _LARGE_PICTURE},
    "upscaler": {"x": (1, 3, 256, 256)},
    "crnn": {"x": (1, 1, 32, 320)},
}
DECODER = "llama_small"
_SKELETONS, _MARK = Path(__file__).with_name("skeletons"), "random:"


def filled(name: str, folder: Path) -> Path:
    """Write the model with its weights, unless the folder has it already, and return its file."""
    file = folder / f"{name}.onnx"
    if not file.exists():
        model = ModelProto.FromString(lzma.decompress((_SKELETONS / f"{name}.onnx.xz").read_bytes()))
        _fill(model)
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as partial:
            onnx.save(model, partial, format="protobuf")
    return file


def _fill(model: ModelProto) -> None:
    random = np.random.default_rng(0)
    constants = (each.t for _, node in walk.nodes(model.graph) for each in node.attribute if each.HasField("t"))
    for tensor in (*model.graph.initializer, *constants):
        if tensor.doc_string.startswith(_MARK):
            mean, spread = map(float, tensor.doc_string.removeprefix(_MARK).split())
            values = random.standard_normal(tuple(tensor.dims), np.float32) * spread + mean
            tensor.raw_data = values.astype(helper.tensor_dtype_to_np_dtype(tensor.data_type)).tobytes()
            tensor.ClearField("doc_string")
