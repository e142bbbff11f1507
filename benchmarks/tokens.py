"""The time of a token on a GPU: oxinb's cache of fixed length beside the best by hand, and what `advise` finds.

    python -m benchmarks.tokens loops|advice [MODEL...] [--zoo FOLDER] [--length N]

A MODEL is llama_small, smollm2 or whisper, which are skeletons with random weights, or a model's folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

import oxinb
from benchmarks.zoo import token_loops
from benchmarks.zoo.models import DECODER, filled
from benchmarks.zoo.recipes import folded
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import forget_shapes
from oxinb.model.inputs.state import state_of
from oxinb.model.model import graph_of, load_model
from oxinb.rewrites import partial_sums, sibling_products, unpacked_weights
from oxinb.rewrites.fixed_cache.build import fix_cache
from oxinb.runtime.host import directml_host
from oxinb.runtime.wine.launch import is_wine
from oxinb.runtime.worker import fixed_cache

_MODELS, _LENGTH, _BUDGET = (DECODER, "smollm2", "whisper"), 256, 120
_LOOP_SECONDS, _TEXTS, _TOKENS = 150, 6, 32
_COLUMNS = ("stage", "candidate", "status", "directml_error", "step_ms", "prompt_ms")
Job = dict[str, Any]


def _load(name: str, zoo: Path) -> Any:
    if name == "whisper":
        return oxinb.Pipeline({stage: filled(f"whisper_{stage}", zoo) for stage in ("encoder", "decoder")})
    return oxinb.load(filled(name, zoo) if name in _MODELS else name)


def _whole(graph: ModelGraph) -> ModelProto:
    onnx.load_external_data_for_model(proto := graph.edit(), str(graph.weights_folder or ""))
    return proto


def _halved(model: ModelProto) -> ModelProto:
    """In float16, with its inputs and outputs."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(ModelProto.FromString(model.SerializeToString()))
    wrapped.convert_float_to_float16(keep_io_types=False, use_symbolic_shape_infer=False)
    wrapped.topological_sort()
    halved: ModelProto = wrapped.model
    return halved


def _sliding(graph: ModelGraph, length: int, scratch: Path) -> ModelProto:
    """The recipe for plain attention: pin the cache, drop its oldest place at each step, and fold."""
    state = state_of(graph)
    shapes = {name: (1, dims[1], length, dims[3]) for name in state.carry if (dims := graph.inputs[name].dims)}
    pinned = graph.pinned({"input_ids": (1, 1), "position_ids": (1, 1), "attention_mask": (1, length + 1), **shapes})
    model = _whole(pinned)
    longer = {name: f"{name}_" for name in state.carry.values()}
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [longer.get(name, name) for name in names]
    bounds = {"start_": 1, "end_": length + 1, "axis_": 2}
    model.graph.initializer.extend(numpy_helper.from_array(np.array([value]), name) for name, value in bounds.items())
    model.graph.node.extend(helper.make_node("Slice", [whole, *bounds], [name]) for name, whole in longer.items())
    del model.graph.value_info[:]
    forget_shapes(*model.graph.output)
    return folded(model, scratch)


def _with_token(model: ModelProto) -> ModelProto:
    model.graph.node.append(helper.make_node("ArgMax", ["logits"], ["token"], axis=-1, keepdims=0))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("token", TensorProto.INT64, [1, 1]))
    return model


def _one_buffer(graph: ModelGraph, length: int) -> ModelProto:
    """onnxruntime-genai's set-up, in which past and present are one buffer."""
    model = _whole(graph)
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        for dim in (dim for dim in port.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_value = length if dim.dim_param.startswith(("past", "total")) else 1
    return model


def _unpacked(model: ModelProto) -> ModelProto:
    change = unpacked_weights.RULE.apply(graph_of(load_model(model)))
    return change.proto if change and change.proto else model


def _with_wide_cache(model: ModelProto) -> ModelProto:
    """The cache in float32, as a conversion that keeps the interface leaves it."""
    nodes = list(model.graph.node)
    for port in (
        port for port in (*model.graph.input, *model.graph.output) if port.name.startswith(("past", "present"))
    ):
        inner, port.name = port.name, f"{port.name}.wide"
        port.type.tensor_type.elem_type = TensorProto.FLOAT
        if inner.startswith("past"):
            nodes.insert(0, helper.make_node("Cast", [port.name], [inner], to=TensorProto.FLOAT16))
        else:
            nodes.append(helper.make_node("Cast", [inner], [port.name], to=TensorProto.FLOAT))
    walk.replace_nodes(model.graph, nodes)
    return model


def _in_parts(model: ModelProto, elements: int) -> ModelProto:
    graph = graph_of(load_model(model))
    if (merged := sibling_products.merged(graph)) and merged.proto:
        graph = graph.derive(merged.proto)
    change = partial_sums.rule("partial-sums", elements).apply(graph)
    return change.proto if change and change.proto else graph.proto


def _jobs(name: str, zoo: Path, length: int, folder: Path) -> Iterator[Job]:
    """The first is the one to beat."""
    model = _load(name, zoo)
    graph = model._joined if isinstance(model, oxinb.Pipeline) else graph_of(model)
    state, files = state_of(graph), list[str]()
    feeds = {
        key: np.zeros([dim if isinstance(dim, int) else 1 for dim in port.dims or ()])
        for key, port in graph.inputs.items()
    }
    feeds |= {"input_features": np.zeros((1, 80, 3000))}

    def saved(**models: ModelProto) -> dict[str, Any]:
        named = {part: f"{Path(name).name}.{len(files)}.{part}.onnx" for part in models}
        files.extend(named.values())
        for part, proto in models.items():
            onnx.save(proto, folder / named[part])
        return {"files": named, "length": length}

    fixed = fix_cache(graph, state, length, feeds)
    own = {part: _whole(each) for part, each in fixed.graphs.items()}
    upload, replayed = fixed.replayed().graphs["upload"].proto, {"plan": fixed.plan, "replay": True}
    if isinstance(model, oxinb.Pipeline):
        yield {"name": "replayed", **saved(**own, upload=upload), **replayed}
        yield {"name": "oxinb", **saved(**own), "plan": fixed.plan}
        yield {"name": "partial sums", **saved(**own | {"step": _in_parts(own["step"], 2**20)}), "plan": fixed.plan}
        return
    if any(node.op_type == "GroupQueryAttention" for node in graph.nodes):
        hand = {**saved(step=_one_buffer(graph, length)), "result": "logits", "shared": True, "spin": True}
        yield {"name": "genai's set-up", **hand}
        yield {"name": "genai's set-up, replayed", **hand, "replay": True}
        yield {"name": "oxinb", **saved(**own), "plan": fixed.plan}
        unpacked = _unpacked(_whole(fixed.graphs["step"]))
        yield {"name": "unpacked, replayed", **saved(step=unpacked, upload=upload), **replayed}
        yield {"name": "the same, partial sums", **saved(step=_in_parts(unpacked, 2**20), upload=upload), **replayed}
        step = saved(step=own["step"])
    else:
        hand = {**saved(step=_with_token(_halved(_sliding(graph, length, folder / "folded.onnx")))), "result": "token"}
        yield {"name": "by hand, float16", **hand, "spin": True}
        yield {"name": "by hand, float16, replayed", **hand, "spin": True, "replay": True}
        yield {"name": "oxinb, float32", **saved(**own), "plan": fixed.plan}
        step = saved(step=(halved := _halved(own["step"])))
        yield {"name": "oxinb", **step, "plan": fixed.plan}
        yield {"name": "spinning", **step, "plan": fixed.plan, "spin": True}
        yield {"name": "float32 cache", **saved(step=_with_wide_cache(_halved(own["step"]))), "plan": fixed.plan}
        yield {"name": "partial sums", **saved(step=_in_parts(halved, 2**20)), "plan": fixed.plan}
    yield {"name": "token on the host", **step, "result": "logits", "spin": True}
    yield {"name": "replayed", **step, "files": step["files"] | saved(upload=upload)["files"], **replayed}


def _prepare(zoo: Path, length: int, folder: Path, name: str) -> str:
    (file := folder / f"{Path(name).name}.json").write_text(json.dumps(list(_jobs(name, zoo, length, folder))))
    return file.name


def loops(names: list[str], zoo: Path, length: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each job's times, and on how many steps it chooses the same token as its model's first job."""
    command = directml_host().command
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(len(names), get_context("spawn")) as pool:
        shutil.copy(fixed_cache.__file__, Path(scratch, "run.py"))
        script = shutil.copy(token_loops.__file__, scratch)
        script = "Z:/tmp/packages/token_loops.py" if is_wine(command) else script  # where its sandbox shows the folder
        for name, jobs in zip(names, list(pool.map(partial(_prepare, zoo, length, Path(scratch)), names)), strict=True):
            variables = os.environ | {"OXINB_PACKAGES": scratch}
            done = subprocess.run(
                [*command, script, jobs], input="", capture_output=True, text=True, env=variables, timeout=_LOOP_SECONDS
            )
            rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
            first: list[int] = next((row["tokens"] for row in rows if "tokens" in row), [])
            for row in rows:
                same = sum(a == b for a, b in zip(row.pop("tokens", ()), first, strict=False))
                yield f"{Path(name).name}, {row.pop('job')}", row | {"same_tokens": f"{same} of {len(first)}"}
            if done.returncode:
                yield Path(name).name, {"failed": done.stderr[-300:]}


def advised(names: list[str], given: argparse.Namespace) -> None:
    """Print what `advise` finds, when it found it, and the time of a token in a session of its best."""
    for name in names:
        model, start = _load(name, given.zoo), time.monotonic()
        inputs = {"input_features": np.zeros((1, 80, 3000), np.float32)} if "whisper" in name else list(range(7, 47))
        advice = oxinb.advise(
            model, inputs=inputs, max_length=given.length or None, allow=given.allow, budget=given.budget
        )
        columns = [column for column in _COLUMNS if column in advice.table]
        print(f"{name}, in {time.monotonic() - start:.0f} s", advice, advice.table[columns].to_string(), sep="\n")
        with oxinb.Session(advice.best, advice.best.provider, fallback=False) as session:
            for _ in range(_TEXTS):
                found = session.generate(inputs, max_tokens=_TOKENS if given.length else 4)
                times = f"{found.step_ms:.2f} ms each, after {found.prompt_ms:.1f} ms for the prompt"
                print(f"In a session: {len(found.tokens)} tokens of {times}", flush=True)
        if given.save:
            advice.save(given.save / f"tokens-{Path(name).name}.oxinb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["loops", "advice"])
    parser.add_argument("models", nargs="*", default=list(_MODELS))
    parser.add_argument("--zoo", type=Path, default=Path(tempfile.gettempdir(), "zoo"))
    parser.add_argument("--length", type=int, default=_LENGTH, help="of the cache; for advice, 0 gives none")
    parser.add_argument("--allow", action="append", default=[])
    parser.add_argument("--budget", type=float, default=_BUDGET)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="for the advice")
    given = parser.parse_args()
    if given.part == "advice":
        advised(given.models, given)
        return
    for name, row in loops(given.models, given.zoo, given.length):
        figures = (f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}" for key, value in row.items())
        print(f"{name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
