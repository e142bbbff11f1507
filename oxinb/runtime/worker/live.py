"""One session of the runtime: its options, and the values that go in and out."""

import ctypes
import time
from typing import Any

import numpy as np
import onnxruntime as ort

from . import newest, plugins
from .one_buffer import OneBuffer, bind_input
from .store import Store
from .wire import Bits

Setup = dict[str, Any]

QUIET = 4
GRAPH_CAPTURE = "ep.dml.enable_graph_capture"
# Types that run() refuses or returns as raw integers: ONNX's number for each, and an integer of its width.
_BEYOND_NUMPY = {
    "bfloat16": (16, np.uint16),
    "float8e4m3fn": (17, np.uint8),
    "float8e4m3fnuz": (18, np.uint8),
    "float8e5m2": (19, np.uint8),
    "float8e5m2fnuz": (20, np.uint8),
    "float8e8m0": (24, np.uint8),
}


def session_options(store: Store, setup: Setup) -> Any:
    newest.expect_another(setup)
    options = ort.SessionOptions()
    options.log_severity_level = QUIET
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, setup["level"])
    options.enable_mem_reuse = setup["reuses_buffers"]
    options.intra_op_num_threads = setup["threads"]
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for key, value in setup["config"].items():
        options.add_session_config_entry(key, value)
    for library in setup["custom_ops"]:
        options.register_custom_ops_library(library)
    if setup["weights"]:
        # A key of the store, or an absolute path where the notebook shares this file system.
        folder = str(store.folder / setup["weights"])
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if "plugin" in setup:
        plugins.add_to(options, setup)
    return options


def listed_providers(setup: Setup) -> list[tuple[str, dict[str, str]]]:
    """A plug-in is in the session's options instead."""
    return [] if "plugin" in setup else [(setup["provider"], setup["provider_options"])]


def _run_options(setup: Setup) -> Any:
    """Under this id DirectML fuses for the shapes that it is fed, and replays nothing."""
    if setup["config"].get(GRAPH_CAPTURE) != "1":
        return None
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", "-1")
    return options


def assignment(session: Any) -> list[tuple[str, str, str]] | None:
    """(provider, operator, node name) for each node. Runtimes before 1.24 keep no such record."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    return [(part.ep_name, node.op_type, node.name) for part in parts for node in part.get_nodes()]


def _element(declared: str) -> str:
    return declared.removeprefix("tensor(").removesuffix(")")


def _to_runtime(value: Any) -> Any:
    if isinstance(value, Bits):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value.raw, _BEYOND_NUMPY[value.element][0])
    return value


def _from_runtime(value: Any) -> Any:
    element = _element(value.data_type())
    if element not in _BEYOND_NUMPY:
        return value.numpy()
    raw = np.empty(value.shape(), _BEYOND_NUMPY[element][1])
    if raw.size:
        ctypes.memmove(raw.ctypes.data, value.data_ptr(), raw.nbytes)
    return Bits(element, raw)


def _can_stay_on_device(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 0


class Live:
    """A session, with the feeds of its last run."""

    def __init__(self, store: Store, setup: Setup, options: Any) -> None:
        model, providers = store.model(setup), listed_providers(setup) or None
        self._shared = OneBuffer(setup, providers) if "one_buffer" in setup else None  # first, so it is not the newest
        start = time.perf_counter()
        self.session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
        self.create_ms = (time.perf_counter() - start) * 1e3
        self.session.disable_fallback()
        if setup["provider"] not in self.session.get_providers():
            raise RuntimeError(f"The runtime did not start {setup['provider']}.")
        self.setup, self.run_options = setup, _run_options(setup)
        self.is_on_directml = setup["provider"] == newest.DIRECTML
        self.output_names = [each.name for each in self.session.get_outputs()]
        self.needs_ort_values = any(_element(each.type) in _BEYOND_NUMPY for each in self.session.get_outputs())
        self._dims = {each.name: each.shape for each in self.session.get_inputs()}
        self.feeds: dict[str, Any] = {}
        self.binding: Any = None

    def feed(self, feeds: dict[str, Any]) -> None:
        self.feeds = {name: _to_runtime(value) for name, value in feeds.items()}
        if self.needs_ort_values:
            plain = {name: value for name, value in self.feeds.items() if isinstance(value, np.ndarray)}
            self.feeds.update((name, ort.OrtValue.ortvalue_from_numpy(value)) for name, value in plain.items())

    def call(self) -> Any:
        if self._shared and self._shared.has_past(self.feeds):
            return list(self._run_bound(self.feeds, set()).values())
        run = self.session.run_with_ort_values if self.needs_ort_values else self.session.run
        return run(None, self.feeds, self.run_options)

    def step(self, feeds: dict[str, Any], _changed: set[str], kept: set[str]) -> dict[str, Any]:
        """DirectML leaves the outputs that are `kept` in its memory, and takes them from there."""
        if not (kept and self.is_on_directml) or self.needs_ort_values:
            self.feed(feeds)
            return self.outputs(self.call())
        return self._run_bound(feeds, kept)

    def _run_bound(self, feeds: dict[str, Any], kept: set[str]) -> dict[str, Any]:
        binding, pairs, buffers = self.session.io_binding(), dict[str, str](), dict[str, Any]()
        if self._shared:
            pairs = self._shared.pairs
            is_pinned = any(isinstance(size, int) for name in pairs for size in self._dims[name][2:3])
            buffers = self._shared.buffers(feeds, is_growing=bool(kept) and not is_pinned)
            # A pinned past may be shorter than its present. The kernel does not read it.
            feeds = feeds | {
                name: getattr(feeds[name], "value", feeds[name]) if is_pinned else each.value
                for name, each in buffers.items()
            }
        for name, value in feeds.items():
            bind_input(binding, name, value)
        held = {pairs[name]: each for name, each in buffers.items()}
        for name in self.output_names:
            if name in held:
                binding.bind_ortvalue_output(name, held[name].value)
            else:
                binding.bind_output(name, "dml" if name in kept else "cpu")
        self.session.run_with_iobinding(binding, self.run_options)
        binding.synchronize_outputs()
        if self._shared and not kept.issuperset(held):
            held |= {pairs[name]: each for name, each in self._shared.read(buffers).items() if pairs[name] not in kept}
        values = zip(self.output_names, binding.get_outputs(), strict=True)
        return {n: held[n] if n in held else value if n in kept else value.numpy().copy() for n, value in values}

    def call_on_device(self) -> None:
        self.session.run_with_iobinding(self.binding, self.run_options)
        self.binding.synchronize_outputs()  # a run returns as soon as the work is submitted

    def outputs(self, values: list[Any]) -> dict[str, Any]:
        plain = map(_from_runtime, values) if self.needs_ort_values else values
        return dict(zip(self.output_names, plain, strict=True))

    def bind(self) -> None:
        """Keep the feeds and the outputs in GPU memory for `time`, and check that the outputs stay the same."""
        expected = self.call()
        if not all(map(_can_stay_on_device, [*self.feeds.values(), *expected])):
            raise ValueError("Only numeric tensors that are not empty can be kept on the device.")
        binding = self.session.io_binding()
        for name, value in self.feeds.items():
            # This copies now, through the session's own allocator. An OrtValue would always land on adapter 0.
            binding.bind_cpu_input(name, value)
        for output in self.session.get_outputs():
            binding.bind_output(output.name, "dml")
        binding.synchronize_inputs()
        self.binding = binding
        self.call_on_device()
        for plain, bound in zip(expected, binding.copy_outputs_to_cpu(), strict=True):
            if plain.shape != bound.shape or not np.allclose(plain, bound, 1e-2, 1e-4, equal_nan=True):
                raise ValueError("The outputs change when they are kept on the device.")

    def prepare(self) -> None:
        newest.ensure_alive(self.setup)

    def release(self) -> None:
        newest.released(self.setup, self.session)
