"""Runs the models beside this file as one: `run(feeds)` gives the outputs by name. It needs onnxruntime and numpy."""

import importlib
import json
import sys
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime

HERE = Path(__file__).resolve().parent


@cache
def plan() -> Any:
    return json.loads((HERE / "pipeline.json").read_text("utf-8"))


@cache
def plugin_devices(package: str) -> Any:
    plugin = importlib.import_module(package)
    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]


@cache
def session(index: int) -> Any:
    """Open a stage on its provider. If that is not installed it says so, and takes the CPU. If it fails, it raises."""
    stage, options = plan()["stages"][index], onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, stage.get("level", "ORT_ENABLE_ALL"))
    options.intra_op_num_threads = stage.get("threads") or 0
    for key, value in stage.get("config", {}).items():
        options.add_session_config_entry(key, value)
    if plugin := stage.get("plugin"):
        options.add_provider_for_devices([plugin_devices(plugin["package"])[plugin["device"]]], {})
        return onnxruntime.InferenceSession(str(HERE / stage["file"]), options, enable_fallback=False)
    name, provider_options = stage.get("provider", ("DmlExecutionProvider", {}))
    if name not in onnxruntime.get_available_providers():
        print(f"Stage {stage['name']!a} runs on the CPU, because this onnxruntime has no {name}.", file=sys.stderr)
        name, provider_options = "CPUExecutionProvider", {}
    elif "runtime" in stage and not any(metadata.distributions(name=(wheel := f"onnxruntime-{stage['runtime']}"))):
        print(f"Stage {stage['name']!a} was verified with {wheel}, but runs on another onnxruntime.", file=sys.stderr)
    create = partial(onnxruntime.InferenceSession, str(HERE / stage["file"]), options, enable_fallback=False)
    try:
        return create(providers=[(name, provider_options)])
    except RuntimeError as error:
        if "DXCore is not available" not in str(error):  # as under Wine, and before Windows 10 version 2004
            raise
    print(f"Stage {stage['name']!a} runs on adapter 0, because this system cannot tell the fastest.", file=sys.stderr)
    return create(providers=[(name, {**provider_options, "device_id": 0})])


def has_cache(feeds: dict[str, Any]) -> bool:
    """Of a pair of decoders, the later one runs if it is given a cache, and else the first."""
    return any(name in feeds and feeds[name].size for name in plan().get("cache", ()))


def run(feeds: dict[str, Any]) -> dict[str, Any]:
    values, turn = dict(feeds), "later" if has_cache(feeds) else "first"
    for index, stage in enumerate(plan()["stages"]):
        if stage.get("when", turn) != turn:
            continue
        given = {own: feeds.get(f"{stage['name']}.{own}", feeds.get(own)) for own in stage["inputs"]}
        fed = {own: values.get(name, given[own]) for own, name in stage["inputs"].items()}
        fed, options = {own: each for own, each in fed.items() if each is not None}, onnxruntime.RunOptions()
        if "ep.dml.enable_graph_capture" in stage.get("config", {}):
            options.add_run_config_entry("gpu_graph_id", "-1")  # fuse for the shapes that are fed, and replay nothing
        results = session(index).run(list(stage["outputs"]), fed, options)
        values.update(zip(stage["outputs"].values(), results, strict=True))
    return {name: values[name] for name in plan()["outputs"] if name in values}
