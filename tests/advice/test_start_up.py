"""What advice says of a candidate's start and memory."""

import math
from dataclasses import replace

import pytest

import oxinb
from benchmarks.memory import stack_of_products
from oxinb.advice.start_up import with_break_even
from oxinb.backends.directml.execution import EXECUTION
from tests.advice.test_fixed_cache import advise


@pytest.mark.parametrize(
    ("start_ms", "median_ms", "calls"),
    [(400, 4, 51), (401, 4, 52), (50, 4, 1), (50, 9.9, math.nan), (50, 20, math.nan)],
)
def test_a_slower_start_is_made_up_for_by_faster_calls(start_ms, median_ms, calls):
    row = oxinb.load_run("recorded:cnn-advice")._rows[0]
    rows = [replace(row, start_ms=100, median_ms=10), replace(row, start_ms=start_ms, median_ms=median_ms)]
    assert [weighed.pays_from for weighed in with_break_even(rows)] == pytest.approx([math.nan, calls], nan_ok=True)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("is_gpu", [False, True])
def test_memory_is_measured_on_any_adapter_and_the_start_on_a_gpu(is_gpu, monkeypatch):
    choose = EXECUTION.choose_adapter
    monkeypatch.setattr(EXECUTION, "choose_adapter", lambda *given: replace(choose(*given), software=not is_gpu))
    table = oxinb.advise(stack_of_products(2, 1000), seconds=0.02, budget=0).table.set_index("candidate")
    assert table["gpu_mb"]["original"] == pytest.approx(8 + 4, abs=4)
    assert (table["start_ms"] > 0).equals(table["median_ms"] > 0)
    assert table["start_ms"].notna().any() == is_gpu
    if is_gpu:
        assert math.isnan(table["gpu_mb"]["stay on the CPU"]) and table["host_mb"]["stay on the CPU"] > 4


@pytest.mark.slow
@pytest.mark.directml
def test_a_fixed_cache_has_its_start_and_memory_too(timed):
    rows = [row for row in advise("llama_genai", steps=2)._rows if row.median_ms > 0]
    assert any("fixed-cache" in row.fixes for row in rows)
    assert all(row.start_ms > 0 and (row.gpu_mb > 0) != row.stays_on_cpu for row in rows)
