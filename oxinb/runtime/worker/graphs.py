"""Asks the runtime what it made of a model: the graph that it partitions, and who got each node."""

import tempfile
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from .serve import message_of
from .sessions import Setup, assignment, session_options
from .store import Store

_WEIGHTS = "weights.bin"
_INLINE_BYTES = 1024  # room for the 100-element constants that placement looks at


def _collect(graph_file: Path, with_weights: bool) -> dict[str, bytes | None]:
    weights = graph_file.with_name(_WEIGHTS)
    return {
        "graph": graph_file.read_bytes() if graph_file.exists() else None,
        "weights": weights.read_bytes() if with_weights and weights.exists() else None,
    }


def partition(store: Store, setup: Setup, with_weights: bool) -> dict[str, Any]:
    """Create a session, and return its assignment and optimised graph. A failure comes with what is left."""
    with tempfile.TemporaryDirectory(dir=store.folder, ignore_cleanup_errors=True) as folder:
        graph_file = Path(folder, "graph.onnx")
        options = session_options(store, setup)
        options.optimized_model_filepath = str(graph_file)
        for key, value in (("file_name", _WEIGHTS), ("min_size_in_bytes", str(_INLINE_BYTES))):
            options.add_session_config_entry(f"session.optimized_model_external_initializers_{key}", value)
        options.add_session_config_entry("session.disable_prepacking", "1")
        # The public class drops the session, and the record with it, when initialisation fails.
        session = native.InferenceSession(options, store.model(setup["model"]), False, False)
        failure = None
        try:
            session.initialize_session([setup["provider"]], [setup["provider_options"]], set())
        except Exception as error:
            failure = message_of(error)
        return {"assignment": assignment(session), "failure": failure, **_collect(graph_file, with_weights)}


def compile_graph(store: Store, setup: Setup, with_weights: bool) -> dict[str, Any]:
    """The compiler writes the graph just after partitioning: before casts are inserted or kernels can fail."""
    with tempfile.TemporaryDirectory(dir=store.folder, ignore_cleanup_errors=True) as folder:
        graph_file = Path(folder, "graph.onnx")
        options = session_options(store, setup)
        try:
            if setup["provider"] != "CPUExecutionProvider":
                options.add_provider(setup["provider"], setup["provider_options"])
            ort.ModelCompiler(
                options,
                store.model(setup["model"]),
                external_initializers_file_path=_WEIGHTS,
                external_initializers_size_threshold=_INLINE_BYTES,
                graph_optimization_level=options.graph_optimization_level,
            ).compile_to_file(str(graph_file))
        except Exception as error:
            return {"failure": message_of(error), **_collect(graph_file, with_weights)}
        return {"failure": None, **_collect(graph_file, with_weights)}


def kernels(provider: str) -> list[dict[str, Any]]:
    return [
        {
            "domain": each.domain,
            "op": each.op_name,
            "versions": each.version_range,
            "types": each.type_constraints,
        }
        for each in native.get_all_opkernel_def()
        if each.provider == provider
    ]
