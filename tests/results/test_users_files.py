"""Nothing that the work read is written over, and a path is a path however it is typed."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.cli import main
from tests.helpers import case, parse


def weighted(file, value=1.0):
    proto = parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((64, 64), value, np.float32), "w"))
    if value != 1:  # another graph too, with other offsets
        proto.graph.initializer.insert(0, onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "first"))
        proto.graph.node[0].output[0] = "z"
        proto.graph.node.append(onnx.helper.make_node("MatMul", ["z", "first"], ["y"]))
    onnx.save(proto, file, save_as_external_data=True, location=f"{Path(file).name}.data")
    return file


def answer(file):
    return float(oxinb.Session(file, "cpu").run({"x": np.ones((1, 64))})["y"][0, 0])


@pytest.fixture
def folder(tmp_path, monkeypatch, no_directml):
    monkeypatch.chdir(tmp_path)
    weighted("model.onnx")
    np.savez("inputs.npz", x=np.ones((1, 64), np.float32))
    shutil.copy("model.onnx", "model.html")
    Path("nodes.csv").write_text("MatMul\n")
    os.link("inputs.npz", "linked.npz")
    return tmp_path


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "compare model.onnx --seconds 0 --save model.onnx.data",
        "compare model.html --seconds 0 --report model.html",
        "compare model.onnx --seconds 0 --inputs inputs.npz --save linked.npz",
        "place model.onnx --inputs inputs.npz --save inputs.npz",
        "place model.onnx --target nodes.csv --tables .",
        "advise model.onnx --inputs inputs.npz -o inputs.npz",
        "scan . --save model.onnx.data",
    ],
)
def test_no_command_replaces_what_it_read(command, folder, capsys):
    before = contents(folder)
    assert main(command.split()) == 2 and "this work read" in capsys.readouterr().err
    assert contents(folder).items() >= before.items()


@pytest.mark.parametrize("name", ["model.onnx.data", "inputs.npz"])
@pytest.mark.parametrize("analysis", ["compare", "layer_errors", "profile", "isolate", "advise"])
def test_no_result_replaces_what_it_read(analysis, name, folder):
    options = {"compare": {"seconds": 0}, "profile": {"provider": "cpu"}, "isolate": {"provider": "cpu"}}
    result = getattr(oxinb, analysis)(oxinb.load("model.onnx"), inputs="inputs.npz", **options.get(analysis, {}))
    before = contents(folder)
    for each in filter(None, (result, getattr(result, "placement", None), getattr(result, "best", None))):
        with pytest.raises(oxinb.OxinbError, match="this work read"):
            each.save(name)
    assert contents(folder) == before


def test_what_is_made_from_a_result_spares_the_same_files(folder):
    oxinb.compare("model.onnx", ["cpu"], seconds=0).save("r.oxinb")
    run, part = oxinb.load_run("r.oxinb"), oxinb.place("model.onnx", target="nodes.csv").extract(0)
    for made, name in ((part, "nodes.csv"), (oxinb.side_by_side(run, run), "r.oxinb")):
        with pytest.raises(oxinb.OxinbError, match="this work read"):
            made.save(name)


def test_weights_that_belong_to_another_graph_stay(folder, capsys):
    model = oxinb.load(weighted("new.onnx", 2))
    shutil.copy(case("conv_small"), "model.onnx")
    for name in ("model.onnx", "x" * 300):
        with pytest.raises(oxinb.OxinbError):
            model.save(name)
    assert answer("model.html") == 64
    assert main(["advise", "new.onnx", "-o", "g", "--save", "./g"]) == 2 and "same file" in capsys.readouterr().err


def test_other_work_may_replace_it(folder):
    oxinb.place(case("conv_small")), oxinb.compare("model.onnx", ["cpu"], seconds=0)
    oxinb.load(case("conv_small")).save("model.onnx")
    assert len(oxinb.load("model.onnx").nodes) == len(oxinb.load(case("conv_small")).nodes)


# The child dies, or finds the disk full, at its Nth change to the folder.
INTERRUPTED = """
import os, sys, oxinb
from tests.results.interruption import is_interrupted
os.chdir(sys.argv[2])
new, how = oxinb.load("new.onnx"), sys.argv[1]
for stop_at in range(1, 40):
    oxinb.load("model.onnx").save(f"{stop_at}/out.onnx")
    if not is_interrupted(new.save, f"{stop_at}/out.onnx", stop_at, how, ("os.rename", "os.remove")):
        break
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Forks.")
@pytest.mark.parametrize("how", ["kill", "error"])
def test_a_graph_and_its_weights_are_replaced_together(how, folder):
    old, new = answer("model.onnx"), answer(weighted("new.onnx", 2))
    command = [sys.executable, "-W", "ignore", "-c", INTERRUPTED, how, folder]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    saves = sorted(folder.glob("*/out.onnx"), key=lambda each: int(each.parent.name))
    assert len(saves) > 6 and set(map(answer, saves)) == {old, new}
    assert sorted(contents(saves[-1].parent)) == ["out.onnx", "out.onnx.data"]


def test_a_full_disk_leaves_the_earlier_save(folder):
    resource = pytest.importorskip("resource")
    oxinb.load("model.onnx").save("saved/out.onnx")
    new, before = oxinb.load(weighted("new.onnx", 2)).to_proto(), contents(folder / "saved")
    new.doc_string = "x" * 100_000  # the weights fit, and the graph does not
    onnx.save(new, "new.onnx")
    model, limits = oxinb.load("new.onnx"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(oxinb.OxinbError, match="Could not write"):
            model.save("saved/out.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(folder / "saved") == before


def test_runs_side_by_side_know_a_model_by_its_content(folder):
    (folder / "other").mkdir()
    files = ["model.onnx", onnx.load("model.onnx"), shutil.copy("model.onnx", "other")]
    Path("other/model.onnx.data").write_bytes(np.full(64 * 64, 3, np.float32).tobytes())
    for number, file in enumerate(files):
        oxinb.compare(file, ["cpu"], seconds=0).save(f"{number}.oxinb")
    assert "model" not in set(oxinb.side_by_side("0.oxinb", "1.oxinb").differences["aspect"])
    different = oxinb.side_by_side("0.oxinb", "2.oxinb")
    assert "not do the same work" in different.summary and len(set(different.labels)) == 2
    with pytest.raises(oxinb.OxinbError, match="this work read"):
        different.save("0.oxinb")


@pytest.mark.slow
@pytest.mark.parametrize("typed", ['"{}"', " '{}' ", "~{}"])
def test_a_path_works_however_it_is_typed(typed, folder):
    names = ["model.onnx", "inputs.npz", "nodes.csv"]
    model, inputs, target = (typed.format(each) for each in names)
    for name in names:
        shutil.copy(name, f"~{name}")
    run = oxinb.compare(model, ["cpu"], inputs, seconds=0)
    placement = oxinb.place(model, target=target)
    run.save(typed.format("r.oxinb")), oxinb.load(model).save(typed.format("m.onnx"))
    written = [run.report(typed.format("r.html")), placement.save_graph(typed.format("g.svg"))]
    written += run.save_tables(typed.format("tables"))
    oxinb.scan([model], resume=typed.format("journal"))
    assert oxinb.load_run(typed.format("r.oxinb")).passed is None and all(each.is_file() for each in written)
    made = {each.name.lstrip("~") for each in folder.iterdir()}
    assert made >= {"r.oxinb", "m.onnx", "m.onnx.data", "r.html", "g.svg", "tables", "journal"}


@pytest.mark.parametrize("path", ["a\0b.oxinb", 5, "~nobody-at-all/r.oxinb"])
def test_an_impossible_path_is_an_error(path):
    for use in (oxinb.load_run, oxinb.load, lambda each: oxinb.compare("sample:cnn", inputs=each)):
        with pytest.raises(oxinb.OxinbError):
            use(path)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["deflated", "bzip2", "lying", "padded"])
def test_an_archive_of_nonsense_is_refused_before_it_is_unpacked(how, tmp_path):
    import tracemalloc

    method = zipfile.ZIP_BZIP2 if how == "bzip2" else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(tmp_path / "r.oxinb", "w", method) as archive:
        archive.writestr("manifest.json", b'{"a": [' + b"0," * 20_000_000 + b"0]}")
        archive.writestr("padding", os.urandom(200_000 * (how == "padded")))
        if how in ("bzip2", "lying"):
            archive.getinfo("manifest.json").file_size = 100
    tracemalloc.start()
    try:
        with pytest.raises(oxinb.OxinbError, match="damaged"):
            oxinb.load_run(tmp_path / "r.oxinb")
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()
