"""Asks the runtime what it made of a model: the graph that it partitions, and who got each node."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from .live import GRAPH_CAPTURE, Setup, assignment, listed_providers, session_options
from .serve import message_of
from .store import Store
from .wire import COMPILED_NODES

_VERBOSE = 0
_WEIGHTS = "weights.bin"
_INLINE_BYTES = 1024  # room for the 100-element constants that placement looks at


def _collect(graph_file: Path, with_weights: bool) -> dict[str, bytes | None]:
    weights = graph_file.with_name(_WEIGHTS)
    return {
        "graph": graph_file.read_bytes() if graph_file.exists() else None,
        "weights": weights.read_bytes() if with_weights and weights.exists() else None,
    }


def _options(store: Store, setup: Setup) -> Any:
    # Fusion at run time moves no node, and a graph with its kernels in it cannot be saved.
    config = {key: value for key, value in setup["config"].items() if key != GRAPH_CAPTURE}
    options = session_options(store, setup | {"config": config})
    # The session will never run, and planning its buffers takes minutes on a large graph with dynamic shapes.
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_mem_reuse = False
    return options


def partition(store: Store, setup: Setup, with_weights: bool) -> dict[str, Any]:
    """Create a session, and return its assignment and optimised graph. A failure comes with what is left."""
    options = _options(store, setup)
    with store.in_scratch_folder():
        graph_file = Path("graph.onnx")
        options.optimized_model_filepath = str(graph_file)
        for key, value in (("file_name", _WEIGHTS), ("min_size_in_bytes", str(_INLINE_BYTES))):
            options.add_session_config_entry(f"session.optimized_model_external_initializers_{key}", value)
        keeps_record = hasattr(native.InferenceSession, "get_provider_graph_assignment_info")
        if not keeps_record or "plugin" in setup:
            options.log_severity_level = _VERBOSE
        failure = None
        with Path("log").open("w+b") as log:
            with _standard_error_to(log):
                # The public class drops the session, and the record with it, when initialisation fails.
                model = store.model(setup)
                session = native.InferenceSession(options, model, isinstance(model, str), False)
                try:
                    providers = dict(listed_providers(setup))
                    session.initialize_session(list(providers), list(providers.values()), set())
                except Exception as error:
                    failure = message_of(error)
            log.seek(0)
            record = _joined(assignment(session) or [], _logged_assignment(log.read()))
        if failure and COMPILED_NODES in failure:  # only the saving has failed
            failure = None
        return {"assignment": record, "failure": failure, **_collect(graph_file, with_weights)}


def compile_graph(store: Store, setup: Setup, with_weights: bool) -> dict[str, Any]:
    """The compiler writes the graph just after partitioning: before casts are inserted or kernels can fail."""
    options = _options(store, setup)
    with store.in_scratch_folder():
        graph_file = Path("graph.onnx")
        to_file = {"external_initializers_file_path": _WEIGHTS, "external_initializers_size_threshold": _INLINE_BYTES}
        try:
            if setup["provider"] != "CPUExecutionProvider":
                options.add_provider(setup["provider"], setup["provider_options"])
            model = store.model(setup)
            ort.ModelCompiler(
                options,
                # The compiler cannot open a full path with letters that the code page lacks.
                os.path.relpath(model) if isinstance(model, str) else model,
                **(to_file if with_weights else {"get_initializer_location_func": _leave_out}),
                graph_optimization_level=options.graph_optimization_level,
            ).compile_to_file(str(graph_file))
        except Exception as error:
            return {"failure": message_of(error), **_collect(graph_file, with_weights)}
        return {"failure": None, **_collect(graph_file, with_weights)}


def _leave_out(_name: str, weight: Any, _location: Any) -> Any:
    """Have the compiler refer to a large weight without writing it."""
    size = 0 if weight.data_type() == "tensor(string)" else weight.tensor_size_in_bytes()
    return ort.OrtExternalInitializerInfo(_WEIGHTS, 0, size) if size >= _INLINE_BYTES else None


def kernels(provider: str) -> dict[str, Any]:
    """A provider's kernels, and the schemas of their operators. ONNX Runtime 1.24 cannot list a plug-in's."""
    own = [each for each in native.get_all_opkernel_def() if each.provider == provider]
    own = own or native.get_registered_ep_kernel_defs(provider)
    operators = {(each.domain, each.op_name) for each in own}

    def parameters(formal: list[Any]) -> list[str]:
        return [each.typeStr for each in formal]

    return {
        "kernels": [(each.domain, each.op_name, each.version_range, each.type_constraints) for each in own],
        "schemas": [
            (each.domain, each.name, each.since_version, parameters(each.inputs), parameters(each.outputs))
            for each in native.get_all_operator_schema()
            if (each.domain, each.name) in operators
        ],
    }


@contextmanager
def _standard_error_to(log: IO[bytes]) -> Iterator[None]:
    original = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _joined(record: list[tuple[str, str, str]], logged: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """The record omits what a provider took before the layout was changed, and the log what it compiled into one."""
    known = {each[1:] for each in logged}
    return [*logged, *(each for each in record if each[1:] not in known)]


def _logged_assignment(log: bytes) -> list[tuple[str, str, str]]:
    """The "Node placements" lines. Where one provider has every node, they are not listed: "*" stands for all."""
    found, provider = [], ""
    for line in log.replace(b"\0", b"").decode(errors="replace").splitlines():  # Windows logs in UTF-16
        entry = line.partition("VerifyEachNodeIsAssignedToAnEp]")[2].removesuffix("\x1b[m").strip()
        if heading := re.match(r"(All nodes|Node\(s\)) placed on \[(\w+)\]", entry):
            provider = heading[2]
            found += [(provider, "*", "*")] if heading[1] == "All nodes" else []
        elif node := re.fullmatch(r"(\w+) \((.*)\)", entry):
            found.append((provider, node[1], node[2]))
    return found
