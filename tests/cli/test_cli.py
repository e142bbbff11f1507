import json
import subprocess
import sys

import pytest

import oxinb
from oxinb.cli import main
from tests.helpers import case


def test_lab_copies_the_notebooks_and_keeps_edits(tmp_path):
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    (tmp_path / "01-tour.ipynb").write_text("mine")
    main(["lab", str(tmp_path), "--copy-only"])
    assert (tmp_path / "01-tour.ipynb").read_text() == "mine"


@pytest.mark.parametrize("shape", ["x=2x8x64", "x=2,8,64", "x = [2, 8, 64]", "x=2X8X64"])
def test_compare_takes_shapes_as_people_type_them(shape, capsys):
    assert main(["compare", "sample:transformer", "--provider=cpu", "--seconds=0", "--shape", shape, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["inputs"][0]["shape"] == "[2, 8, 64]"


def test_compare_saves_and_an_untested_directml_fails_the_check(no_directml, tmp_path, capsys):
    files = ["--save", str(tmp_path / "r.oxinb"), "--charts", str(tmp_path), "--format", "svg"]
    assert main(["compare", "sample:cnn", "--seconds=0", "--check", *files]) == 1
    assert capsys.readouterr().out.startswith("DirectML was not tested")
    assert oxinb.load_run(tmp_path / "r.oxinb").passed is None and (tmp_path / "latency.svg").exists()


def test_place_writes_a_report_and_tables(tmp_path):
    files = ["--report", str(tmp_path / "report.html"), "--tables", str(tmp_path)]
    assert main(["place", str(case("conv_opset22")), "--predict", *files]) == 0
    assert all("predicted placement" in (tmp_path / name).read_text("utf-8") for name in ("report.html", "nodes.csv"))


@pytest.mark.slow
def test_bad_input_exits_2_without_a_traceback():
    done = subprocess.run([sys.executable, "-m", "oxinb", "place", "missing.onnx"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("oxinb: Cannot load 'missing.onnx'")


def test_doctor_says_what_is_missing(no_directml, capsys):
    assert (main(["doctor"]), main(["doctor", "--check"])) == (0, 1)
    assert "not usable" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="The Wine set-up is for Linux.")
def test_setup_asks_first(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OXINB_CACHE", str(tmp_path))
    monkeypatch.setattr("builtins.input", lambda _: "n")
    assert main(["setup", "wine"]) == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "code"), [("conv_opset22", 1), ("shape_chain_divide", 0), ("conv_small", 0)])
def test_only_a_fallback_that_does_real_work_fails_the_guard(name, code, no_directml, capsys):
    assert main(["place", str(case(name)), "--fail-on-fallback", "--json"]) == code
    printed = json.loads(capsys.readouterr().out)
    assert printed["source"] == "predicted" and printed["nodes"] and printed["transfers"]


@pytest.mark.directml
def test_place_and_doctor(capsys):
    assert main(["place", str(case("conv_opset22")), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"] == {"directml": 1, "cpu": 1}
    assert main(["doctor", "--check"]) == 0
    assert "directml:0" in capsys.readouterr().out
