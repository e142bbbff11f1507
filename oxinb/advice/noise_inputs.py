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
_POOL_SIZE = 2**18  # values of noise, where a tensor's size is known only at run time
_FIRST_OPSET = 10  # whose Slice takes its ends as an input
_ALLOWZERO_OPSET = 14


class _NoiseInput(NamedTuple):
    shape: Shape
    is_normal: bool

    @property
    def distribution(self) -> str:
        return "standard normal" if self.is_normal else "uniform from 0 to 1"


def with_noise_as_inputs(
    model: Model, outputs: Collection[str], workload: Workload, seed: int
) -> tuple[Model, Workload, str]:
    """Replace the random nodes that `outputs` need by new inputs.

    Returns the model, the workload with noise for those inputs, and a sentence about the change. A node in a subgraph
    stays, because each turn of a loop needs other noise.
    """
    graph, sources = graph_of(model).without_stale_shapes(), dict[str, _NoiseInput]()
    taken = walk.defined_anywhere(graph.proto.graph)
    needed_ids = {node.name for node in walk.needed(graph.main_nodes, outputs)[0]}

    def rewrite(patch: Patch) -> None:
        node, attributes = patch.site.node, walk.attributes(patch.site.node)
        like = patch.site.input(0) if node.input else ValueType("tensor", TensorProto.FLOAT, tuple(attributes["shape"]))
        if node.input and graph.defaults:  # a caller may override what its size was inferred from
            like = replace(like, dims=None)
        if not (element := attributes.get("dtype", like.element)) or (
            like.shape is None and graph.opset < _FIRST_OPSET
        ):
            return
        noise = name = walk.fresh_name("noise", taken)
        sources[name] = source = _NoiseInput(
            (_POOL_SIZE,) if like.shape is None else like.shape, "Normal" in node.op_type
        )
        if like.shape is None:
            noise = _tile_to_shape_of(patch, name, node.input[0])
        if node.op_type == "Bernoulli":
            value = patch.add("Less", noise, patch.add("Cast", node.input[0], to_=TensorProto.FLOAT))
        else:
            low = attributes.get("mean" if source.is_normal else "low", 0)
            scale = attributes.get("scale", 1) if source.is_normal else attributes.get("high", 1) - low
            scaled = patch.add("Mul", noise, patch.constant(scale, np.float32))
            value = patch.add("Add", scaled, patch.constant(low, np.float32))
        patch.add("Cast", value, to=node.output[0], to_=element)

    random_nodes = (node for node in standard_nodes(graph, *_OPERATORS) if node.name in needed_ids)
    after, replaced = patched(graph, random_nodes, rewrite)
    if not replaced:
        return model, workload, ""
    for name, source in sources.items():
        after.proto.graph.input.append(declaration(name, ValueType("tensor", TensorProto.FLOAT, source.shape)))
    random = np.random.default_rng(seed)
    with_noise = replace(workload, sets=[_with_noise(fed, sources, random) for fed in workload.sets])
    inputs = listing(f"'{name}' {list(source.shape)}, {source.distribution}" for name, source in sources.items())
    text = f"Take the noise of {count(replaced, 'node')} from float32 inputs, to be filled for each call: {inputs}."
    if any(source.shape == (_POOL_SIZE,) for source in sources.values()):
        text += " A larger tensor repeats them."
    return model._derive(after.proto, model.name), with_noise, text


def _tile_to_shape_of(patch: Patch, pool: str, like: str) -> str:
    """Add nodes that repeat or cut the values of `pool` to the shape of `like`."""
    size = patch.add("Reshape", patch.add("Size", like), patch.constant([1]))
    times = patch.add("Add", patch.add("Div", size, patch.constant([_POOL_SIZE])), patch.constant([1]))
    values = patch.add("Slice", patch.add("Tile", pool, times), patch.constant([0]), size)
    allow_zero: dict[str, Any] = {"allowzero": 1} if patch.site.graph.opset >= _ALLOWZERO_OPSET else {}
    return patch.add("Reshape", values, patch.add("Shape", like), **allow_zero)


def _with_noise(fed: Inputs, sources: dict[str, _NoiseInput], random: np.random.Generator) -> Inputs:
    """Return the inputs with fresh noise for each source."""
    feeds, rows = dict(fed.feeds), list(fed.rows)
    for name, source in sources.items():
        draw = random.standard_normal if source.is_normal else random.random
        feeds[name] = np.asarray(draw(source.shape), np.float32)
        rows.append(InputRow(name, "float32", str(list(source.shape)), ShapeSource.MODEL, source.distribution))
    shapes = fed.sizes.shapes | {name: source.shape for name, source in sources.items()}
    return replace(fed, feeds=feeds, rows=tuple(rows), sizes=replace(fed.sizes, shapes=shapes))
