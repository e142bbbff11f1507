"""Generates tokens with a cache of fixed length, which stays on the device.

All that follows the imports also ends the run.py of a saved folder: see model/code/python_generator.jinja.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

_DIRECTML = "DmlExecutionProvider"
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class Decoder:
    """Decodes one text at a time. `sessions` are "step", perhaps "prompt", and those that run "before" them.

    There are two sets of buffers for the cache. Each call reads one and writes the other. With an "upload" session the
    step is replayed: DirectML records it once for each set, so all that it reads and writes must stay in place.
    """

    def __init__(self, sessions: Mapping[str, Any], plan: Mapping[str, Any]) -> None:
        self.max_length: int = plan["max_length"]
        self.position = 0
        self._sessions, self._plan = sessions, plan
        step = sessions["step"]
        self._piece = plan["piece"] if "prompt" in sessions else 0
        self._pasts = [port for port in step.get_inputs() if port.name.startswith("past.")]
        self._vocabulary = step.get_outputs()[-1].shape[1]
        self._cross: dict[str, Any] = {}
        self._has_source = not plan["before"]
        self._buffers: list[list[Any]] = []
        self._bindings: dict[tuple[str, int, str], tuple[Any, Any]] = {}
        self._replay: _Replay | None = None
        self._side = 0

    def reset(self, source: Mapping[str, Any] | None = None) -> None:
        """Begin a new text. A model with an encoder needs that one's inputs, by name."""
        self.position, self._has_source = 0, False
        values: dict[str, Any] = {}
        sessions = [self._sessions[name] for name in (*self._plan["before"], "step")]
        for at, session in enumerate(sessions[:-1]):
            ports = (port for port in session.get_inputs() if port.name not in values)
            values |= {port.name: self._encoder_input(port, source or {}) for port in ports}
            outputs = {port.name: self._cross.get(port.name) for port in session.get_outputs()}
            values |= _run(session, values, outputs, sessions[at + 1 :])
        self._cross = self._cross or {name: value for name, value in values.items() if name.startswith("cross.")}
        self._has_source = True

    def feed(self, ids: Sequence[int]) -> int:
        """Add tokens to the text. Returns the most likely next one."""
        return int(self._feed(ids, "token")[0])

    def logits(self, ids: Sequence[int]) -> Any:
        """Add tokens to the text. Returns the scores of the next one."""
        return self._feed(ids, "logits")[0].copy()

    def generate(self, given: Any, max_tokens: int) -> list[int]:
        """Return the new ids, up to and with an end token. `given` are a prompt's ids, or what an encoder takes."""
        plan = self._plan
        if plan["before"]:
            first, *masks = plan["source"]
            source = dict(given) if isinstance(given, Mapping) else {first: given}
            length = np.shape(np.array(source.get(first), ndmin=2))[1]
            self.reset({name: np.ones((1, length)) for name in masks if "mask" in name} | source)
        else:
            self.reset()
        # The start of a decoder is its first token, and any that are forced to follow it.
        tokens, ids = list(plan["start"][1 : max_tokens + 1]), plan["start"] if plan["before"] else given
        while len(tokens) < max_tokens and not (tokens and tokens[-1] in plan["end"]):
            tokens.append(self.feed(ids))
            ids = tokens[-1:]
        return tokens

    def _feed(self, given: Sequence[int], wanted: str) -> Any:
        ids = np.asarray(given)
        if ids.size == 0 or ids.dtype.kind not in "iu" or ids.shape[:-1] not in ((), (1,)):
            raise ValueError(f"A cache of fixed length takes the ids of one text, not {ids.dtype} {list(ids.shape)}.")
        ids = ids.astype(np.int64).ravel()
        if not self._has_source:
            raise ValueError(f"The model needs {self._plan['source']} before its first token.")
        if ids.min() < 0 or ids.max() >= self._vocabulary:
            raise ValueError(f"The model's token ids are from 0 to {self._vocabulary - 1}.")
        if self.position + len(ids) > self.max_length:
            raise ValueError(
                f"The text would have {self.position + len(ids)} tokens, and the cache holds max_length="
                f"{self.max_length}. Ask for fewer tokens, start a new text, or use a larger max_length."
            )
        if self._piece and not self.position and len(ids) > 1:  # a prompt is padded on the left, to whole pieces
            padding = -len(ids) % self._piece
            ids, self.position = np.pad(ids, (padding, 0), "edge"), -padding
        while len(ids):
            name, count = ("prompt", self._piece) if 0 < self._piece <= len(ids) else ("step", 1)
            result = self._call(name, ids[None, :count], wanted)
            ids, self.position = ids[count:], self.position + count
        return result

    def _call(self, name: str, ids: Any, wanted: str) -> Any:
        if not self._buffers:
            self._make_buffers()
        side, self._side = self._side, 1 - self._side
        if name == "step" and self._replay:
            return self._replay.call(side, ids, self.position, wanted)
        if (name, side, wanted) not in self._bindings:
            binding = self._bind_cache(name, side)
            result = np.zeros(1, np.int64) if wanted == "token" else np.zeros((1, self._vocabulary), np.float32)
            binding.bind_ortvalue_output(wanted, onnxruntime.OrtValue.ortvalue_from_numpy(result))
            self._bindings[name, side, wanted] = binding, result
        binding, result = self._bindings[name, side, wanted]
        binding.bind_cpu_input("ids", ids)
        binding.bind_cpu_input("position", np.array([self.position], np.int64))
        self._sessions[name].run_with_iobinding(binding, _UNRECORDED)
        return result

    def _bind_cache(self, name: str, side: int) -> Any:
        """Make a binding that reads one set of buffers and the source, and writes the other set."""
        binding = self._sessions[name].io_binding()
        for port, past, present in zip(self._pasts, self._buffers[side], self._buffers[1 - side], strict=True):
            binding.bind_ortvalue_input(port.name, past)
            binding.bind_ortvalue_output(port.name.replace("past", "present"), present)
        for cross, value in self._cross.items():
            binding.bind_ortvalue_input(cross, value)
        return binding

    def _make_buffers(self) -> None:
        """Make the cache's buffers by running a step.

        They are then on that session's own adapter, and hold no NaN, which no mask would hide.
        """
        step = self._sessions["step"]
        ports = (port for port in step.get_inputs() if port.name not in self._cross)
        feeds = {port.name: np.zeros(port.shape, _dtype(port)) for port in ports} | self._cross
        made = [_run(step, feeds, dict.fromkeys(port.name for port in step.get_outputs())) for _ in range(2)]
        self._buffers = [[own[port.name.replace("past", "present")] for port in self._pasts] for own in made]
        if "upload" in self._sessions:
            replay = _Replay(
                step, self._sessions["upload"], [self._bind_cache("step", side) for side in range(2)], made[0]
            )
            self._replay = replay if replay.replays_correctly() else None

    def _encoder_input(self, port: Any, source: Mapping[str, Any]) -> Any:
        """Check one of the encoder's inputs, and pad it with zeros where it has a mask."""
        if port.name not in source:
            raise ValueError(f"The input '{port.name}' is missing. The model needs {self._plan['source']}.")
        given, shape = np.array(source[port.name], ndmin=len(port.shape)), tuple(port.shape)
        if given.size == 0 or given.dtype.kind not in "biuf":
            raise ValueError(f"'{port.name}' must hold numbers, and at least one.")
        if (limit := self._plan["vocabularies"].get(port.name)) and not np.isin(given, np.arange(limit)).all():
            raise ValueError(f"'{port.name}' takes token ids, which are whole numbers from 0 to {limit - 1}.")
        value = given.astype(_dtype(port))
        axis = self._plan["padded"].get(port.name)
        if axis and value.ndim == len(shape):
            if (missing := shape[axis] - value.shape[axis]) < 0:
                raise ValueError(
                    f"'{port.name}' has the length {value.shape[axis]}, and the encoder takes at most {shape[axis]}. "
                    "Shorten it, or use a larger max_length."
                )
            value = np.pad(value, [(0, missing if at == axis else 0) for at in range(value.ndim)])
        if value.shape != shape:
            raise ValueError(f"'{port.name}' has the shape {list(value.shape)}, and the model takes {list(shape)}.")
        return np.ascontiguousarray(value)


class _Replay:
    """The recorded steps. Their inputs and results are copied through sessions, which works on every adapter."""

    def __init__(self, step: Any, upload: Any, bindings: list[Any], results: Mapping[str, Any]) -> None:
        self._step, self._upload, self._bindings = step, upload, bindings
        self._options = [_recorded_as(side + 1) for side in range(2)]
        self._uploads, self._downloads = upload.io_binding(), {name: step.io_binding() for name in ("token", "logits")}
        zeros = {port.name: np.zeros(port.shape, np.int64) for port in upload.get_inputs()}
        for name, value in _run(upload, zeros, {"ids": None, "position": None}).items():
            self._uploads.bind_ortvalue_output(name, value)
            for binding in bindings:
                binding.bind_ortvalue_input(name, value)
        for name, download in self._downloads.items():
            for binding in (*bindings, download):
                binding.bind_ortvalue_output(name, results[name])

    def call(self, side: int, ids: Any, position: int, wanted: str, options: Any = None) -> Any:
        self._uploads.bind_cpu_input("new_ids", ids)
        self._uploads.bind_cpu_input("new_position", np.array([position], np.int64))
        self._upload.run_with_iobinding(self._uploads)
        self._step.run_with_iobinding(self._bindings[side], options or self._options[side])
        return self._downloads[wanted].copy_outputs_to_cpu()[0]

    def replays_correctly(self) -> bool:
        """Record both sides, and try them on new values. A replay silently skips any node that is not fused."""
        for side in range(2):
            self.call(side, np.zeros((1, 1), np.int64), side, "token")
        for side in range(2):
            call = partial(self.call, side, np.full((1, 1), 1 + side, np.int64), 2 + side, "logits")
            if not np.array_equal(call().copy(), call(_UNRECORDED)):
                return False
        return True


def _recorded_as(number: int) -> Any:
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(number))
    return options


_UNRECORDED = _recorded_as(-1)


def _run(
    session: Any, values: Mapping[str, Any], outputs: Mapping[str, Any], readers: Sequence[Any] = ()
) -> dict[str, Any]:
    """Run a session once, and leave those outputs in the buffer that is given, or else in a new one.

    That is on its device, unless one of the `readers` is on the CPU and so could not fetch it.
    """
    binding = session.io_binding()
    device = "dml" if all(_DIRECTML in each.get_providers() for each in (session, *readers)) else "cpu"
    for port in session.get_inputs():
        value = values[port.name]
        (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(port.name, value)
    for name, buffer in outputs.items():
        if buffer is None:
            binding.bind_output(name, device)
        else:
            binding.bind_ortvalue_output(name, buffer)
    session.run_with_iobinding(binding, _UNRECORDED)
    binding.synchronize_outputs()
    return dict(zip(outputs, binding.get_outputs(), strict=True))


def _dtype(port: Any) -> str:
    return _TYPES.get(port.type) or str(port.type.removeprefix("tensor(").removesuffix(")"))
