"""Each session's memory, as `compare` and `sweep` measure it."""

import math
from dataclasses import replace

import numpy as np
import pytest

import oxinb
from benchmarks.memory import leaking, stack_of_products
from oxinb.results.findings import Kind
from oxinb.runtime import usage
from oxinb.runtime.usage import MB
from tests.findings import kinds
from tests.helpers import parse

pytestmark = pytest.mark.skipif("sys.platform == 'darwin'", reason="macOS has no figure.")
QUICK = {"seconds": 0.05, "trials": 1}
WIDENS = """g (float[n] x) => (float y) <int64[2] s = {1024, 1}> {
    e = Expand(x, s) a = Sin(e) y = ReduceMax<keepdims=0>(a)}"""


@pytest.mark.slow
def test_the_cpu_holds_its_weights_whatever_ran_before(no_directml):
    few, many = stack_of_products(4, 1600), stack_of_products(100, 200)  # 41 MB, and 16 MB in small blocks
    rows = [oxinb.compare(model, ["cpu"], **QUICK).latency.iloc[0] for model in (many, few, many)]
    assert [row["host_mb"] for row in rows] == pytest.approx([19, 44, 19], abs=6)
    assert all(math.isnan(row["gpu_mb"]) for row in rows)


def test_a_provider_that_is_absent_has_no_gpu_figure(no_directml):
    run = oxinb.compare(stack_of_products(1, 8), **QUICK)
    assert run.latency["gpu_mb"].isna().all()
    assert (run.latency["host_mb"] > 0).all()


@pytest.mark.slow
@pytest.mark.directml
def test_one_session_is_never_charged_for_another():
    small, large = stack_of_products(2, 1000), stack_of_products(8, 1000)  # 8 and 32 MB
    providers = ["directml", oxinb.Provider("directml", label="twin")]
    runs = [
        oxinb.compare(model, providers, np.ones((1, 1000), np.float32), seconds=0) for model in (small, large, small)
    ]
    for run, weights in zip(runs, (8, 32, 8), strict=True):
        assert run.latency["gpu_mb"].tolist() == pytest.approx([weights + 4] * 2, abs=4)
        assert Kind.MEMORY in kinds(run)
        assert not {*kinds(run)} & {Kind.MEMORY_GROWTH, Kind.MEMORY_BUDGET}
    crowded = runs[1].latency.assign(gpu_budget_mb=40.0)
    assert Kind.MEMORY_BUDGET in kinds(replace(runs[1], latency=crowded))


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("where", ["host", "gpu"])
def test_a_planted_leak_is_reported_with_its_size(where):
    with leaking(where, 2**21, seconds_a_call=0.01):
        run = oxinb.compare(stack_of_products(1, 8), ["directml"], seconds=0.3, trials=1)
    assert run.latency[f"{where}_leak_mb"][0] == pytest.approx(2**21 / MB, rel=0.2)
    assert Kind.MEMORY_GROWTH in kinds(run)


@pytest.mark.parametrize(
    ("gained", "process", "expected"),
    [
        ([4] * 8, range(0, 32, 4), 2),
        ([0] * 8, [50] * 8, 0),
        ([40, 8, 4, 0, 0, 0, 0, 0], [40, 48, 52, 52, 52, 52, 52, 52], 0),  # it settles
        ([4] * 8, [50] * 8, 0),  # another session's blocks give it back
        ([0] * 8, range(0, 32, 4), 0),  # another session leaks
    ],
)
def test_only_steady_growth_of_its_own_is_a_leak(gained, process, expected):
    assert usage.leak(np.full(8, 2), np.array(gained) * MB, np.array(process) * MB) == expected * MB


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("lengths", "grows"), [((256, 512, 1024, 2048), True), ((2048, 2047, 2046, 2045), False)])
def test_memory_that_grows_with_changing_shapes_is_reported(lengths, grows):
    inputs = [{"x": np.ones(length, np.float32)} for length in lengths]
    run = oxinb.compare(parse(WIDENS), inputs=inputs, seconds=0.05)
    assert (run.latency["gpu_growth_mb"][1] > 0) == (Kind.MEMORY_GROWTH in kinds(run)) == grows
    assert run.latency["gpu_mb"][1] > 2 * 2048 * 1024 * 4 / MB


@pytest.mark.slow
@pytest.mark.directml
def test_a_sweep_draws_memory_against_size(tmp_path):
    run = oxinb.sweep(parse(WIDENS), n=[1024, 2048, 4096], providers=["directml"], seconds=0.02)
    two_tensors = 2 * run.table["size"] * 1024 * 4 / MB
    assert run.table["gpu_mb"].tolist() == pytest.approx((two_tensors + 4).tolist(), abs=4)
    assert run.reshaping["gpu_mb"].iloc[-1] == pytest.approx(two_tensors.sum() + 4, abs=4)
    assert Kind.MEMORY_GROWTH in kinds(run)
    run.save(tmp_path / "sweep.oxinb")
    lines = oxinb.load_run(tmp_path / "sweep.oxinb").plot_memory().get_lines()
    assert [list(line.get_ydata()) for line in lines] == [run.table[name].tolist() for name in ("gpu_mb", "host_mb")]
