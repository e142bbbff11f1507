"""The command, from a folder and a prompt."""

import json
import runpy

import onnx
import pytest

import oxinb
from oxinb.cli import main
from oxinb.model.io import companions
from oxinb.model.model import graph_of
from tests.model.test_folders import GENERATORS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_folder_and_a_prompt_are_enough(name, tmp_path, capsys):
    folder, expected = str(GENERATORS / name), json.loads((GENERATORS / name / "expected.json").read_text())
    assert main(["place", folder, "--predict", "--inputs", expected["prompt"]]) == 0
    saving = ["--save", str(tmp_path / "run.oxinb")]
    assert main(["compare", folder, "--provider=cpu", "--seconds=0", "--inputs", expected["prompt"], *saving]) == 0
    model = oxinb.load(folder)
    start = companions.decode(graph_of(getattr(model, "_whole", model)), expected["tokens"][:4])
    assert oxinb.load_run(tmp_path / "run.oxinb").texts["cpu"].startswith(start)


def test_advise_reduces_an_output(no_directml, tmp_path):
    name, best = oxinb.load("sample:cnn").outputs["name"][0], tmp_path / "best.onnx"
    assert main(["advise", "sample:cnn", "--seconds=0", "--keep-output", f"{name}=classes", "-o", str(best)]) == 0
    assert "int" in oxinb.load(best).outputs["type"][0]


@pytest.mark.slow
def test_advise_aims_at_memory(no_directml, tmp_path):
    best, flags = tmp_path / "best.onnx", ["--goal=memory", "--allow=int8", "--seconds=0"]
    assert main(["advise", "sample:transformer", *flags, "-o", str(best)]) == 0
    assert {onnx.TensorProto.INT8, onnx.TensorProto.UINT8} & {
        each.data_type for each in onnx.load(best).graph.initializer
    }


@pytest.mark.slow
def test_advise_saves_a_generator(no_directml, tmp_path):
    expected = json.loads((GENERATORS / "t5" / "expected.json").read_text())
    flags = ["--max-length=32", "--seconds=0", "--inputs", expected["prompt"], "-o", str(tmp_path / "out")]
    assert main(["advise", str(GENERATORS / "t5"), *flags]) == 0
    generate = runpy.run_path(str(tmp_path / "out" / "run.py"))["generate"]
    assert list(generate(expected["prompt_ids"], 4)) == expected["tokens"][:4]
