import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxinb
from oxinb.advice.moves import float16, narrow, widen
from oxinb.execution.judging.difference import difference
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix
from tests.fixing import assert_exact, assert_same_outputs, case_of, fixed, outputs_of
from tests.helpers import case, parse

PROVIDERS = ["cpu", pytest.param("directml", marks=pytest.mark.directml)]
few = settings(max_examples=6)


def worst_error(before, after, feeds, provider="cpu"):
    expected, actual = outputs_of(before, feeds), outputs_of(after, feeds, provider)
    assert [(name, v.dtype) for name, v in expected.items()] == [(name, v.dtype) for name, v in actual.items()]
    return max(difference(value, actual[name]).error for name, value in expected.items())


def types_read(model, op):
    known = case_of(model).graph
    nodes = (node for node in known.main_nodes if node.op_type == op)
    return {known.declared[name].name for node in nodes for name in node.input if name}


def real_work_on_cpu(placement):
    nodes = placement.nodes
    return list(nodes.loc[(nodes["device"] == "cpu") & nodes["real_work"], "op"])


def chain(element, steps, more=""):
    """`steps` have {} for what the one before gives."""
    body = "\n".join(f"v{at + 1} = {step.replace('{}', f'v{at}')}" for at, step in enumerate(steps))
    weights = f"<{element}[2,2] w = {{1, 2, -1, 1}}{more}>"
    return parse(f"g ({element}[2,2] v0) => ({element}[2,2] v{len(steps)}) {weights} {{ {body} }}")


STEPS = ["MatMul({}, w)", "Transpose({})", "Tanh({})", "Add({}, v0)", "Mul({}, {})", "Softmax({})"]


@pytest.mark.slow
@few
@given(st.lists(st.sampled_from(STEPS), max_size=4), st.sampled_from(["1.0", "1e6", "1e-9"]))
def test_float16_stays_close_and_in_range(steps, factor):
    model = chain("float", ["MatMul({}, w)", "Tanh({})", *steps, "Mul({}, k)"], f", float k = {{{factor}}}")
    before = case_of(model)
    after = fixed(float16.MOVE, before)
    onnx.checker.check_model(after.to_proto(), full_check=True)
    assert "float16" in types_read(after, "MatMul")
    assert worst_error(before.model, after, before.fed.feeds) < 2e-2
    table = oxinb.layer_errors(after, ("cpu",)).table
    assert not table.loc[table["type"] == "float16", "exceeds_float16"].any()


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("steps", "value"),
    [
        ("m = Mul(x, huge)\n s = Add(p, m)\n y = Softmax(s)", [[1, 0], [1, 1]]),
        ("q = Mul(x, x)\n e = Add(q, tiny)\n r = Sqrt(e)\n y = Div(p, r)", [[0, 0], [1, 2]]),
    ],
)
def test_float16_keeps_masks_and_epsilons_that_the_input_does_not_show(steps, value, provider):
    model = parse(f"""g (float[2,2] a, float[2,2] x) => (float[2,2] y) <float[2,2] w = {{1, 2, 3, 4}}> {{
        huge = Constant<value_float = -3.4e38>()
        tiny = Constant<value_float = 1e-12>()
        p = MatMul(a, w)
        {steps}
    }}""")
    harmless = np.zeros((2, 2)) if "huge" in steps else np.ones((2, 2))
    before = case_of(model, inputs={"x": harmless})
    after = fixed(float16.MOVE, before)
    assert types_read(after, "MatMul") == {"float16"}
    assert worst_error(model, after, {**before.fed.feeds, "x": np.float32(value)}, provider) < 2e-2


def test_float16_keeps_large_sums_and_sensitive_nodes_and_says_why():
    model = parse("""g (float[9000,2] x) => (float[1,1] y, float[9000,2] z)
        <float[2,2] w = {1, 2, 3, 4}, float k = {100}> {
        p = MatMul(x, w)
        y = ReduceMean(p)
        a = Add(p, k)
        z = Sin(a)
    }""")
    after, description = fixed(float16.MOVE, case_of(model)), float16.MOVE.propose(case_of(model)).description
    assert [types_read(after, op) for op in ("MatMul", "ReduceMean", "Add", "Sin")] == [{"float16"}, *[{"float32"}] * 3]
    # The node converted, its largest value and the margin; then those kept, for their precision and for a sum.
    assert re.findall(r"\b\d+(?:[.,]\d+)?", description) == ["1", "17.3", "3,784", "3", "2", "1"]
    assert description.index("precision") < description.index("overflow")


def test_float16_with_subgraph_resize_and_external_weights(tmp_path):
    model = parse("""g (float[1,1,2,2] x, bool c) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> {
        p = MatMul(x, w)
        r = Resize(p, "", s)
        y = If(c) <then_branch = a () => (float[1,1,4,4] t) { t = Neg(r) },
                   else_branch = b () => (float[1,1,4,4] e) { e = Abs(r) }>
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    before = case_of(tmp_path / "m.onnx")
    assert graph_of(before.model).weight_files
    fixed(float16.MOVE, before).save(tmp_path / "fixed.onnx")
    assert types_read(tmp_path / "fixed.onnx", "Resize") == {"float16", "float32"}
    assert worst_error(before.model, tmp_path / "fixed.onnx", before.fed.feeds) < 2e-2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sample:cnn", "sample:transformer", "magika", "minilm"])
def test_float16_agrees_and_moves_nothing_to_the_cpu(name, public):
    before = case_of(name if ":" in name else public(name), {"input_ids": (1, 16)} if name == "minilm" else None)
    after = fixed(float16.MOVE, before)
    assert worst_error(before.model, after, before.fed.feeds) < 2e-2
    assert oxinb.place(after, observe=False).counts["cpu"] <= before.placement.counts["cpu"]


def magika_input(data):
    """Its first and last 1024 bytes, padded in the middle."""
    first, last = list(data[:1024]), list(data[-1024:])
    return np.int32([first + [256] * (2048 - len(first) - len(last)) + last])


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_float16_magika_stays_finite_and_keeps_its_answers(public, provider):
    before = case_of(public("magika"), {"bytes": (1, 2048)})
    library = Path(np.__file__).parent
    files = [Path(sys.executable), case("conv_small"), case("conv_small").with_name("expected.json")]
    files += [library / name for name in ("__init__.py", "__init__.pyi", "version.py", "matlib.py")]
    contents = [file.read_bytes() for file in files]
    contents += [b"#!/bin/sh\necho hello\n", b"name,age\nann,3\nbob,4\n", b"<html><body>Hello</body></html>"]
    contents += [bytes(4096), b"a" * 4096, *(np.random.default_rng(seed).bytes(4096) for seed in range(4))]
    after = fixed(float16.MOVE, before)
    with oxinb.Session(before.model, "cpu") as original, oxinb.Session(after, provider, fallback=False) as halved:
        for data in contents:
            (expected,), (actual,) = (
                session.run({"bytes": magika_input(data)}).values() for session in (original, halved)
            )
            assert np.isfinite(actual).all()
            assert actual.argmax() == expected.argmax()
            assert np.abs(actual - expected).max() < 2e-2


@pytest.mark.slow
@few
@given(st.integers(300, 2000), st.lists(st.sampled_from(["Abs({})", "Sub({}, k)", "Add({}, v0)"]), max_size=3))
def test_widening_is_exact_and_leaves_nothing_to_overflow(offset, steps):
    bits = np.float16(offset).view(np.uint16)
    steps = ["Add({}, k)", "Mul({}, {})", *steps, "Div({}, k)"]
    after = assert_exact(widen.MOVE, chain("float16", steps, f", float16 k = {{{bits}}}"))
    assert types_read(after, "Div") == {"float32"}
    assert widen.MOVE.propose(case_of(after)) is None


@pytest.mark.parametrize("model", ["sample:cnn", case("fp16_det")])
def test_nothing_to_widen_or_narrow(model):
    assert widen.MOVE.propose(case_of(model)) is None
    assert narrow.MOVE.propose(case_of(model)) is None


@few
@given(st.lists(st.sampled_from(["MatMul({}, w)", "Transpose({})", "Tanh({})"]), max_size=4), st.booleans())
def test_a_narrowed_run_shares_its_casts(steps, placed):
    before = case_of(chain("double", ["MatMul({}, w)", *steps, "Tanh({})"]))
    after = fixed(narrow.MOVE, before if placed else replace(before, placement=None))
    assert list(after.nodes["op"]).count("Cast") == 2
    assert not real_work_on_cpu(oxinb.place(after, observe=False))
    # Optimising, the CPU fuses a float64 Transpose and MatMul into a node for which it has no kernel.
    with oxinb.Session(before.model, oxinb.Provider("cpu", optimization="none")) as original:
        assert_same_outputs(original.run(before.fed.feeds), outputs_of(after, before.fed.feeds), 1e-4)


def test_narrowing_for_an_adapter_without_int64_leaves_sizes_alone():
    more = f", int64[1] a = {{0}}, int64[1] z = {{{2**63 - 1}}}, int64[2] s = {{2, -1}}"
    model = chain("int64", ["Add({}, w)", "Slice({}, a, z)", "Reshape({}, s)", "Mul({}, w)"], more)
    before = replace(case_of(model), placement=oxinb.place(model, adapter_types=["float16"]))
    after = fixed(narrow.MOVE, before)
    assert set(real_work_on_cpu(oxinb.place(after, adapter_types=["float16"]))) == {"Cast"}
    assert worst_error(model, after, before.fed.feeds) == 0


def test_a_constant_that_does_not_fit_is_refused():
    with pytest.raises(CannotFix, match="'k' holds 5000000000, which does not fit int32"):
        narrow.MOVE.propose(case_of(chain("int64", ["Mod({}, k)"], ", int64 k = {5000000000}")))


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("fix", "model"),
    [
        (widen.MOVE, "sample:float16_overflow"),
        (widen.MOVE, case("fp16_square_overflow")),
        (narrow.MOVE, case("matmul_double")),
        (narrow.MOVE, case("pow_int64")),
        (narrow.MOVE, parse("g (double[4,3] x) => (double[1,1] y) { y = ReduceMax(x) }", 20)),
        (narrow.MOVE, parse("g (int32[4,3] x) => (int32[1,1] y) { y = ReduceMean(x) }", 18)),
    ],
    ids=["sample", "square", "matmul", "pow", "max", "mean"],
)
def test_it_then_runs_and_agrees(fix, model, provider):
    before = case_of(model)
    if provider == "directml":
        before = replace(before, placement=oxinb.place(model, observe=True))
    after = fixed(fix, before)
    assert not real_work_on_cpu(oxinb.place(after, observe=provider == "directml"))
    assert worst_error(before.model, after, before.fed.feeds, provider) < 2e-3
