"""Makes a model's noise an input, so that two runs of it can be compared."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from oxinb.execution.workload import Workload
from oxinb.graph import walk
from oxinb.graph.values import Shape, ValueType, declaration
from oxinb.model.inputs.request import InputRow, Inputs, ShapeSource
from oxinb.model.model import Model, graph_of
from oxinb.rewrites.patch import Patch, patched, standard_nodes
from oxinb.wording import count, listing

_OPERATORS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
_POOL = 2**18  # values, where a tensor's size is known only at run time
_FIRST_OPSET = 10  # whose Slice takes its ends as an input
_ALLOWZERO_OPSET = 14


class _Source(NamedTuple):
    shape: Shape
    is_normal: bool

    @property
    def values(self) -> str:
        return "standard normal" if self.is_normal else "uniform from 0 to 1"


def with_noise_as_inputs(
    model: Model, outputs: Collection[str], workload: Workload, seed: int
) -> tuple[Model, Workload, str]:
    """And a sentence about the change. A node in a body is left, because each turn of a loop needs other noise."""
    graph, sources = graph_of(model).without_stale_shapes(), dict[str, _Source]()
    taken = walk.defined_anywhere(graph.proto.graph)
    main = {node.name for node in walk.needed(graph.main_nodes, outputs)[0]}

    def rewrite(patch: Patch) -> None:
        node, given = patch.site.node, walk.attributes(patch.site.node)
        like = patch.site.input(0) if node.input else ValueType("tensor", TensorProto.FLOAT, tuple(given["shape"]))
        if node.input and graph.defaults:  # a caller may override what its size was inferred from
            like = replace(like, dims=None)
        if not (element := given.get("dtype", like.element)) or (like.shape is None and graph.opset < _FIRST_OPSET):
            return
        noise = name = walk.fresh_name("noise", taken)
        sources[name] = source = _Source((_POOL,) if like.shape is None else like.shape, "Normal" in node.op_type)
        if like.shape is None:
            noise = _in_shape_of(patch, name, node.input[0])
        if node.op_type == "Bernoulli":
            value = patch.add("Less", noise, patch.add("Cast", node.input[0], to_=TensorProto.FLOAT))
        else:
            low = given.get("mean" if source.is_normal else "low", 0)
            scale = given.get("scale", 1) if source.is_normal else given.get("high", 1) - low
            scaled = patch.add("Mul", noise, patch.constant(scale, np.float32))
            value = patch.add("Add", scaled, patch.constant(low, np.float32))
        patch.add("Cast", value, to=node.output[0], to_=element)

    after, replaced = patched(graph, (n for n in standard_nodes(graph, *_OPERATORS) if n.name in main), rewrite)
    if not replaced:
        return model, workload, ""
    for name, each in sources.items():
        after.proto.graph.input.append(declaration(name, ValueType("tensor", TensorProto.FLOAT, each.shape)))
    random = np.random.default_rng(seed)
    fed = replace(workload, sets=[_with_noise(each, sources, random) for each in workload.sets])
    inputs = listing(f"'{name}' {list(each.shape)}, {each.values}" for name, each in sources.items())
    repeated = " A larger tensor repeats them." * any(each.shape == (_POOL,) for each in sources.values())
    text = f"Take the noise of {count(replaced, 'node')} from float32 inputs, to be filled for each call: {inputs}."
    return model._derive(after.proto, model.name), fed, text + repeated


def _in_shape_of(patch: Patch, pool: str, like: str) -> str:
    size = patch.add("Reshape", patch.add("Size", like), patch.constant([1]))
    times = patch.add("Add", patch.add("Div", size, patch.constant([_POOL])), patch.constant([1]))
    values = patch.add("Slice", patch.add("Tile", pool, times), patch.constant([0]), size)
    empty: dict[str, Any] = {"allowzero": 1} if patch.site.graph.opset >= _ALLOWZERO_OPSET else {}
    return patch.add("Reshape", values, patch.add("Shape", like), **empty)


def _with_noise(fed: Inputs, sources: dict[str, _Source], random: np.random.Generator) -> Inputs:
    feeds, rows = dict(fed.feeds), list(fed.rows)
    for name, each in sources.items():
        feeds[name] = np.asarray((random.standard_normal if each.is_normal else random.random)(each.shape), np.float32)
        rows.append(InputRow(name, "float32", str(list(each.shape)), ShapeSource.MODEL, each.values))
    shapes = fed.sizes.shapes | {name: each.shape for name, each in sources.items()}
    return replace(fed, feeds=feeds, rows=tuple(rows), sizes=replace(fed.sizes, shapes=shapes))
