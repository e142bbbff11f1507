"""The numpy versions of the runtime's own operators against the CPU, over their optional inputs and attributes."""

import random

import numpy as np
import pytest
from onnx import helper, numpy_helper

import oxinb
from oxinb.execution.judging.contrib import OPERATORS
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.evaluator import evaluate
from oxinb.model.model import graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import run_once
from tests.helpers import parse

DRAWS, SIZE = 30, 16


class Draw(random.Random):
    def of(self, *options):
        return self.choice(options)

    def floats(self, *shape):
        return np.random.default_rng(self.getrandbits(32)).uniform(-1, 1, shape).astype("f4")

    def maybe(self, *shape):
        return self.of(None, self.floats(*shape))

    def integers(self, low, high, *shape, dtype="i4"):
        return np.random.default_rng(self.getrandbits(32)).integers(low, high, shape, dtype)

    def mask(self, batch, queries, keys, *further):
        """The first key stays, so that each query has one."""
        ends, flags = self.integers(1, keys + 1, batch), self.integers(0, 2, batch, queries, keys)
        flags[..., 0] = 1
        return self.of(None, ends, flags[:, 0], flags, *(each(ends) for each in further))


def skip_norm(d, optional):
    x = d.floats(*d.of((2, 3, 8), (3, 8)))
    skip = d.floats(*d.of(x.shape, (3, 8), (1, 3, 8)[-x.ndim :]))
    inputs = [x, skip, d.floats(8), *(d.maybe(8) for _ in range(optional))]
    return inputs, d.of(["y"], ["y", "", "", "sum"]), {"epsilon": d.of(None, 0.1)}


def rms_norm(d):
    axis = d.of(-1, 0, 1, 2)
    inputs = [d.floats(2, 3, 4), d.floats(*(2, 3, 4)[axis:])]
    return inputs, ["y"], {"axis": axis, "epsilon": d.of(None, 0.1), "stash_type": d.of(None, 1)}


def nbits(d):
    bits, block, width, columns = d.of(2, 4, 8), d.of(16, 32, 128), d.of(128, 40, 256), d.of(1, 3, 4)
    blocks = -(-width // block)
    packed = d.integers(0, 256, columns, blocks, block * bits // 8, dtype="u1")
    zeros = d.of(None, d.integers(0, 256, columns, -(-blocks * bits // 8), dtype="u1"))
    groups = None
    if (
        bits == 4 and zeros is None
    ):  # beside packed zero points, even a g_idx that moves nothing changes the CPU's values
        zeros, groups = d.of(None, d.floats(columns, blocks) + 8), d.of(None, d.integers(0, blocks, width))
    inputs = [d.floats(*d.of((), (3,), (2, 3)), width), packed, d.floats(columns, blocks) / 20, zeros, groups]
    named = {"K": width, "N": columns, "bits": bits, "block_size": block, "accuracy_level": d.of(None, 1)}
    return [*inputs, d.maybe(columns)], ["y"], named


def scores(d):
    return {
        "num_heads": 2,
        "scale": d.of(None, 0.5),
        "unidirectional": d.of(0, 1),
        "mask_filter_value": d.of(None, -2.0),
    }


def multi_head(d):
    batch, queries, past = d.of(1, 2), d.of(1, 3), d.of(0, 2)
    keys, wide = d.of(queries, queries, 5), SIZE if past else d.of(SIZE, 8)
    key, value = d.floats(batch, keys, 2 * SIZE), d.floats(batch, keys, 2 * wide)
    if not past and wide == SIZE and d.of(False, True):
        key, value = d.floats(batch, 2, keys, SIZE), d.floats(batch, 2, keys, wide)
    inputs = [d.floats(batch, queries, 2 * SIZE), key, value, d.maybe(4 * SIZE + 2 * wide)]
    inputs += d.mask(batch, queries, past + keys), d.maybe(d.of(1, batch), d.of(1, 2), queries, past + keys)
    inputs += [d.floats(batch, 2, past, each) for each in (SIZE, wide) if past]
    return inputs, ["y", "k", "v"] if past or (key.ndim == 3 and d.of(False, True)) else ["y"], scores(d)


def attention(d):
    batch, queries, past = d.of(1, 2), d.of(1, 3), d.of(0, 2)
    sizes, named = d.of(None, [32, 32, 32 if past else 16]), scores(d)
    width = sum(sizes or [96])
    with_starts = [lambda ends: np.concatenate([ends, ends - 1])] * (not named["unidirectional"])
    inputs = [d.floats(batch, queries, 8), d.floats(8, width), d.floats(width)]
    inputs += d.mask(batch, queries, past + queries, *with_starts), d.floats(2, batch, 2, past, SIZE) if past else None
    inputs.append(None if past else d.maybe(d.of(1, batch), d.of(1, 2), queries, queries))
    return inputs, ["y", "present"] if past else ["y"], named | {"qkv_hidden_sizes": sizes}


def rotary(d):
    batch, length, part = d.of(1, 2), d.of(1, 3), d.of(0, 8)
    x = d.floats(*d.of((batch, length, 2 * SIZE), (batch, 2, length, SIZE)))
    positions = d.integers(0, 8, *d.of((1,), (batch, length)), dtype="i8")
    named = {"interleaved": d.of(0, 1), "rotary_embedding_dim": part, "num_heads": 2 if part else d.of(None, 2)}
    return [x, positions, *d.floats(2, 12, (part or SIZE) // 2)], ["y"], named | {"scale": d.of(None, 0.5)}


def grouped(d):
    past, queries, shared, size = d.of(0, 4), d.of(1, 3), d.of(1, 2), 2 * SIZE
    batch, total, rotates = 1 if past and queries > 1 else d.of(1, 2), past + queries, d.of(0, 1)
    parts = [d.floats(batch, queries, each * size) for each in (4, shared, shared)]
    inputs = d.of(parts, [np.concatenate(parts, 2), None, None])
    inputs += [*d.floats(2, batch, shared, d.of(past, past + 5), size)] if past or d.of(False, True) else [None, None]
    inputs += np.array([total - 1, total - 1 - d.of(0, past // 2)][:batch], "i4"), np.array(total, "i4")
    inputs += [*d.floats(2, 16, d.of(8, 16))] if rotates else [None, None]
    inputs += (
        d.of(None, d.integers(0, 8, batch, queries, dtype="i8")),
        d.maybe(d.of(1, batch), d.of(1, 4), queries, total),
    )
    named = {"local_window_size": 2, "scale": 0.5, "softcap": 1.0, "smooth_softmax": 1, "rotary_interleaved": 1}
    named = {name: d.of(None, value) for name, value in named.items()}
    return (
        [*inputs, d.maybe(4)],
        ["y", "k", "v"],
        named | {"num_heads": 4, "kv_num_heads": shared, "do_rotary": rotates},
    )


FORMS = {
    "SimplifiedLayerNormalization": rms_norm,
    "Attention": attention,
    "BiasGelu": lambda d: ([3 * d.floats(2, 8), d.floats(8)], ["y"], {}),
    "FastGelu": lambda d: ([3 * d.floats(2, 8), d.maybe(8)], ["y"], {}),
    "Gelu": lambda d: ([3 * d.floats(2, 8)], ["y"], {}),
    "GroupQueryAttention": grouped,
    "MatMulNBits": nbits,
    "MultiHeadAttention": multi_head,
    "QuickGelu": lambda d: ([3 * d.floats(2, 8)], ["y"], {"alpha": d.of(None, 0.5)}),
    "RotaryEmbedding": rotary,
    "SkipLayerNormalization": lambda d: skip_norm(d, 2),
    "SkipSimplifiedLayerNormalization": lambda d: skip_norm(d, 1),
}


def graph_with(key, inputs, outputs, attributes):
    """The first input is fed as "x0", and the rest are stored."""
    domain, _, op = key.rpartition(".")
    names = [f"x{at}" * (each is not None) for at, each in enumerate(inputs)]
    model = parse("g (float[] x0) => () {}", imports=', "com.microsoft" : 1')
    model.graph.node.append(helper.make_node(op, names, outputs, domain=domain, **attributes))
    model.graph.initializer.extend(
        numpy_helper.from_array(inputs[at], name) for at, name in enumerate(names) if at and name
    )
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    return graph_of(oxinb.load(model))


@pytest.mark.slow
@pytest.mark.parametrize("key", OPERATORS)
def test_the_numpy_version_gives_the_cpus_values(key):
    cpu, compared = Engine.cpu(local_host(), "none"), 0
    for seed in range(3 if "Gelu" in key else DRAWS):
        inputs, outputs, attributes = FORMS[key.rpartition(".")[2]](Draw(seed))
        graph, feeds = graph_with(key, inputs, outputs, attributes), {"x0": inputs[0]}
        if not dispute(site := graph.site(graph.nodes[0]), feeds):
            found, compared = evaluate(site, feeds), compared + 1
            for name, value in run_once(cpu, graph, feeds).items():
                np.testing.assert_allclose(
                    found[name].astype("f4"), value, 1e-3, 1e-4, err_msg=f"seed {seed}", strict=True
                )
    assert compared > seed / 2


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_attention_which_the_cpu_lacks_equals_the_unpacked(packed):
    parts, bias = Draw(0).floats(3, 1, 4, 2, SIZE), Draw(1).floats(6 * SIZE)
    apart, together = [*parts.reshape(3, 1, 4, -1)], np.stack(parts[-packed:], 3)
    found = []
    for inputs in (apart, [together, None, None] if packed == 3 else [apart[0], together, None]):
        graph = graph_with("com.microsoft.MultiHeadAttention", [*inputs, bias], ["y"], {"num_heads": 2})
        found.append(evaluate(graph.site(graph.nodes[0]), {"x0": inputs[0]})["y"])
    np.testing.assert_allclose(*found)
