import json

import onnx
import pytest

from oxinb.cli import main
from tests.helpers import parse
from tests.stateful import GQA, accumulator

QUICK = ["--seconds", "0"]


@pytest.fixture
def compare(tmp_path, capsys):
    def run(model, *flags):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "model.onnx")
        return main(["compare", str(model), *map(str, flags)]), capsys.readouterr().out

    return run


def products(count):
    nodes = " ".join(f"x{each + 1} = MatMul(x{each}, x0)" for each in range(count))
    return parse(f"g (float[96, 96] x0) => (float[96, 96] x{count}) {{ {nodes} }}")


def test_steps_and_carry(compare):
    flags = ["--provider", "cpu", "--provider", "cpu", "--steps", 3, "--carry", "total=sum", "--json"]
    code, out = compare(accumulator(), *QUICK, *flags)
    assert code == 0 and [row["step"] for row in json.loads(out)["steps"]] == [0, 1, 2] * 2


@pytest.mark.slow
def test_a_clear_slowdown_fails_and_a_speed_up_does_not(compare, tmp_path):
    flags = ["--provider", "cpu", "--seconds", 0.5]
    compare(products(1), *flags, "--save", tmp_path / "fast.oxinb")
    code, out = compare(products(30), *flags, "--baseline", tmp_path / "fast.oxinb", "--save", tmp_path / "slow.oxinb")
    assert code == 1 and "Slowdown" in out
    assert compare(products(1), *flags, "--baseline", tmp_path / "slow.oxinb")[0] == 0


def test_a_baseline_that_is_no_comparison_is_bad_input(compare, tmp_path):
    main(["place", "sample:cnn", "--predict", "--save", str(tmp_path / "place.oxinb")])
    assert compare("sample:cnn", "--baseline", tmp_path / "place.oxinb")[0] == 2
    assert compare("sample:cnn", "--baseline", "")[0] == 2


@pytest.mark.slow
@pytest.mark.directml
def test_a_new_fallback_fails_and_an_old_one_does_not(compare, tmp_path):
    compare("sample:cnn", *QUICK, "--save", tmp_path / "a.oxinb")
    code, out = compare(
        "sample:cnn_opset22", *QUICK, "--baseline", tmp_path / "a.oxinb", "--save", tmp_path / "b.oxinb"
    )
    assert code == 1 and "New fallback to the CPU: 'conv1' (Conv)" in out
    code, out = compare("sample:cnn_opset22", *QUICK, "--baseline", tmp_path / "b.oxinb")
    assert code == 0 and "No worse" in out


@pytest.mark.slow
@pytest.mark.directml
def test_wrong_outputs_fail(compare, tmp_path):
    compare(GQA, *QUICK, "--steps", 1, "--save", tmp_path / "old.oxinb")
    code, out = compare(GQA, *QUICK, "--baseline", tmp_path / "old.oxinb")
    assert code == 1 and "Wrong outputs" in out


@pytest.mark.slow
@pytest.mark.directml
def test_pinning_and_fusion(compare):
    code, out = compare("sample:cnn", *QUICK, "--pin", "--no-fusion", "--json", "--check")
    assert code == 0 and json.loads(out)["latency"][1]["provider"] == "directml (no fusion, pinned)"
