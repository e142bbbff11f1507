"""Keeps a cache in buffers that are bound as both past and present, as DirectML's GroupQueryAttention needs.

That kernel writes the new positions into `present`, and reads the earlier ones from there: it never looks at `past`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from .carrying import is_filled

_BLOCK = 256  # positions by which a buffer grows


@dataclass(frozen=True)
class Buffer:
    """A cache on the device. `value` may be longer than its `shape`."""

    value: Any
    shape: tuple[int, ...]


class OneBuffer:
    """`setup["one_buffer"]` has the `pairs` of past and present, the input that gives the `total` length or that
    length itself, and a `copier`: a model that gives each past back as its present.
    """

    def __init__(self, setup: Mapping[str, Any], providers: Any) -> None:
        self.pairs: dict[str, str] = setup["one_buffer"]["pairs"]
        self._total: str | int = setup["one_buffer"]["total"]
        # Only a session allocates on its own adapter. An OrtValue would always land on adapter 0.
        self._copier = ort.InferenceSession(setup["one_buffer"]["copier"], providers=providers, enable_fallback=False)

    def has_past(self, feeds: Mapping[str, Any]) -> bool:
        return any(is_filled(feeds[name]) for name in self.pairs)

    def buffers(self, feeds: Mapping[str, Any], is_growing: bool) -> dict[str, Buffer]:
        """For each past, a buffer that holds it, in the shape that it will have after this call."""
        total = self._total if isinstance(self._total, int) else _length(feeds[self._total])
        pasts = {name: feeds[name] for name in self.pairs}
        shapes = {name: (*each.shape[:2], max(each.shape[2], total), each.shape[3]) for name, each in pasts.items()}
        if all(isinstance(each, Buffer) and total <= each.value.shape()[2] for each in pasts.values()):
            return {name: Buffer(each.value, shapes[name]) for name, each in pasts.items()}
        padded = {}
        for name, each in self.read(pasts).items():
            room = shapes[name][2] + (-shapes[name][2] % _BLOCK if is_growing else 0)
            padded[name] = np.pad(each, [(0, 0), (0, 0), (0, room - each.shape[2]), (0, 0)])
        values = self._copy(padded, "dml").get_outputs()
        return {name: Buffer(value, shapes[name]) for name, value in zip(self.pairs, values, strict=True)}

    def read(self, pasts: Mapping[str, Any]) -> dict[str, Any]:
        """The caches as arrays."""
        if not any(isinstance(each, Buffer) for each in pasts.values()):
            return dict(pasts)
        values = self._copy({name: getattr(each, "value", each) for name, each in pasts.items()}, "cpu")
        arrays = zip(self.pairs, values.copy_outputs_to_cpu(), strict=True)
        return {name: np.ascontiguousarray(each[:, :, : pasts[name].shape[2]]) for name, each in arrays}

    def _copy(self, values: Mapping[str, Any], device: str) -> Any:
        binding = self._copier.io_binding()
        for past, present in self.pairs.items():
            bind_input(binding, past, values[past])
            binding.bind_output(present, device)
        self._copier.run_with_iobinding(binding)
        return binding


def bind_input(binding: Any, name: str, value: Any) -> None:
    (binding.bind_ortvalue_input if isinstance(value, ort.OrtValue) else binding.bind_cpu_input)(name, value)


def _length(value: Any) -> int:
    """That of a mask, or the one that a few integers end in."""
    return int(value.shape[-1] if value.ndim > 1 else value.ravel()[-1])
