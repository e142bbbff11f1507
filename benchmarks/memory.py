"""Is `gpu_mb` the driver's own figure, is a leak found, and how near is the estimate?

    python -m benchmarks.memory [FOLDER [MODEL...]]

FOLDER keeps the zoo's filled models. The driver's figure needs an idle NVIDIA GPU and nvidia-smi.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx

from oxinb.runtime.host import COMMAND_VARIABLE, directml_host

_PLANTED = """
import time, numpy, onnxruntime as ort
kept, run = [], ort.InferenceSession.run
def leaky(*arguments):
    block = numpy.ones({size}, numpy.uint8)
    kept.append(ort.OrtValue.ortvalue_from_numpy(block, "dml", 0) if {on_gpu} else block)
    time.sleep({seconds})
    return run(*arguments)
ort.InferenceSession.run = leaky
"""


def stack_of_products(layers: int, width: int) -> onnx.ModelProto:
    """A model of 4 * layers * width**2 bytes, whose activations are next to nothing."""
    nodes = "".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Sin(p{i}) " for i in range(layers))
    signature = f"(float[n, {width}] x0) => (float[n, {width}] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> stack {signature} {{{nodes}}}')
    weights = np.random.default_rng(0).standard_normal((layers, width, width), np.float32) / width**0.5
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{i}") for i, each in enumerate(weights))
    return model


@contextmanager
def leaking(where: str, size: int, *, seconds_a_call: float) -> Iterator[None]:
    """Give DirectML's place to a worker in which each call keeps `size` bytes of "gpu" or "host" memory."""
    planted = _PLANTED.format(size=size, on_gpu=where == "gpu", seconds=seconds_a_call)
    command = shlex.join([*directml_host().command, "-u", "-q", "-i", "-c", planted])
    with mock.patch.dict(os.environ, {COMMAND_VARIABLE: command}):
        try:
            yield
        finally:
            directml_host().stop()
