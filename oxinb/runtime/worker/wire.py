"""Messages between the notebook and its worker: a line of JSON, then the raw blocks that it refers to."""

import json
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

READY = b"oxinb worker ready\n"
OVER_CEILING = "oxinb-memory-ceiling"  # on standard error, before the ceiling in bytes
COMPILED_NODES = "contains compiled nodes"  # in the runtime's refusal to save a graph
SOFTWARE_DRIVER = "OXINB_SOFTWARE_DRIVER"  # in the environment: the Vulkan driver for a machine with no GPU


@dataclass(frozen=True)
class Bits:
    """A tensor of a type that numpy lacks, such as bfloat16: its ONNX type's name and its raw elements."""

    element: str
    raw: NDArray[Any]


def send(stream: IO[bytes], message: Any) -> None:
    blocks: list[memoryview] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                return {"strings": value.ravel().tolist(), "shape": value.shape}
            blocks.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return {"array": value.dtype.str, "shape": value.shape}
        if isinstance(value, bytes):
            blocks.append(memoryview(value))
            return {"bytes": len(value)}
        if isinstance(value, Bits):
            return {"bits": value.element, "raw": encode(value.raw)}
        if isinstance(value, dict):  # as pairs, because ONNX maps have integer keys
            return {"pairs": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    stream.write(json.dumps(encode(message)).encode() + b"\n")
    for block in blocks:
        stream.write(block)
    blocks.clear()  # `encode` is in a cycle, which would hold the arrays until it is collected
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message. Raises EOFError when the other side has gone."""

    def filled(block: NDArray[Any]) -> NDArray[Any]:
        if block.size and stream.readinto(block.reshape(-1).view(np.uint8)) != block.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return block

    def decode(value: Any) -> Any:
        match value:
            case {"pairs": pairs}:
                return {key: decode(item) for key, item in pairs}
            case {"array": dtype, "shape": shape} if not np.dtype(dtype).hasobject:
                return filled(np.empty(shape, dtype))
            case {"strings": strings, "shape": shape}:
                return np.array(strings, dtype=object).reshape(shape)
            case {"bytes": length}:
                return filled(np.empty(length, np.uint8)).tobytes()
            case {"bits": element, "raw": raw}:
                return Bits(element, decode(raw))
            case list():
                return [decode(item) for item in value]
        return value

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return decode(json.loads(line))
