"""A folder is written whole or not at all, and over nothing but oxinb's own files."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxinb
from oxinb import folders, lab
from oxinb.analyses.isolate import bundle
from oxinb.model import pipeline as pipelines
from oxinb.runtime.addons import setup as addons
from oxinb.runtime.addons.record import ADDONS
from oxinb.runtime.host import Host
from oxinb.runtime.wine import setup as wine
from oxinb.runtime.worker.store import NoRoom, Store
from tests.helpers import parse
from tests.results.test_users_files import weighted

posix_only = pytest.mark.skipif(os.name == "nt", reason="Needs POSIX files.")
BAD_GATHER = "g (float[3] {0}) => (float[1] y) <int64[1] i = {{9}}> {{ y = Gather({0}, i) }}"


def pipeline(k, last="b"):
    """Any k gives 1, unless stages of two different ones are mixed."""
    first = parse(f"g (float[1] x) => (float[1] h) <float k = {{{k}}}> {{ h = Mul(x, k) }}")
    return oxinb.Pipeline(
        {"a": first, last: parse(f"g (float[1] h) => (float[1] y) <float k = {{{k}}}> {{ y = Div(h, k) }}")}
    )


def contents(folder):
    return {each.relative_to(folder).as_posix(): each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.fixture(scope="module")
def savers():
    placement = oxinb.place("sample:cnn", observe=False)
    return {
        "run.py": pipeline(2).save,
        "report.md": oxinb.isolate(parse(BAD_GATHER.format("x")), "cpu").export,
        "nodes.csv": placement.save_tables,
        "nodes.json": lambda folder: placement.save_tables(folder, format="json"),
        **{f"operators.{f}": lambda to, f=f: placement.save_charts(to, format=f) for f in ("png", "svg", "pdf")},
    }


EVERY_KIND = ["run.py", "report.md", "nodes.csv", "nodes.json", "operators.png", "operators.svg", "operators.pdf"]


@pytest.mark.parametrize("name", EVERY_KIND[:5])
def test_a_file_of_the_users_stays_and_oxinbs_own_is_replaced(name, savers, tmp_path):
    def assert_refused():
        before = contents(tmp_path)
        with pytest.raises(oxinb.OxinbError, match=name):
            savers[name](tmp_path)
        assert contents(tmp_path) == before

    (tmp_path / name).write_text("mine")
    assert_refused()
    (tmp_path / name).rename(tmp_path / "notes")
    written = savers[name](tmp_path)
    assert savers[name](tmp_path) == written and (tmp_path / "notes").read_text() == "mine"
    assert set(tmp_path.iterdir()) == {*written, tmp_path / "notes", tmp_path / folders.RECORD}
    with (tmp_path / name).open("ab") as file:
        file.write(b"\n# edited")
    assert_refused()


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_save_without_a_record_is_replaced_and_any_edits_are_kept(name, savers, tmp_path, monkeypatch):
    written = savers[name](tmp_path)
    (tmp_path / folders.RECORD).unlink()
    for file in written:
        file.write_bytes(file.read_bytes() + b"\n")
    for module, script in ((pipelines, "run.py"), (bundle, "reproduce.py")):
        monkeypatch.setattr(module, "_UNRECORDED_SCRIPTS", (folders.digest(tmp_path / script),))
    before = contents(tmp_path)
    with pytest.warns(oxinb.OxinbWarning, match="earlier-save-1"):
        assert savers[name](tmp_path) == written
    assert contents(tmp_path / "earlier-save-1") == before


def test_an_edited_script_stays_also_without_a_record(tmp_path):
    pipeline(2).save(tmp_path)
    (tmp_path / folders.RECORD).unlink()
    (tmp_path / "run.py").write_text("# mine now")
    with pytest.raises(oxinb.OxinbError, match=r"run\.py"):
        pipeline(3).save(tmp_path)


def test_stages_that_are_gone_are_deleted_unless_edited_or_read(tmp_path):
    for last in ("gone", "edited"):
        pipeline(2, last).save(tmp_path)
    (tmp_path / "edited.onnx").write_text("mine")
    pipeline(2, "read").save(tmp_path)
    oxinb.Pipeline({"only": tmp_path / "read.onnx"}).save(tmp_path)
    assert sorted(each.stem for each in tmp_path.glob("*.onnx")) == ["edited", "only", "read"]


def test_a_record_reaches_nothing_outside_its_folder(tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / folders.RECORD).write_text(json.dumps([["pipeline", "../mine", folders.digest(mine)]]))
    pipeline(2).save(tmp_path / "out")
    assert mine.exists()


# The child dies, or finds the disk full, at its Nth write or rename.
INTERRUPTED = """
import os, shutil, sys
from tests.results.interruption import is_interrupted
from tests.results.test_folders import pipeline
new, how = pipeline(10), sys.argv[1]
os.chdir(sys.argv[2])
for stop_at in range(1, 60):
    shutil.copytree("old", f"try{stop_at}")
    if not is_interrupted(new.save, f"try{stop_at}", stop_at, how):
        break
"""


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("how", ["kill", "error"])
def test_old_and_new_files_are_never_mixed(how, tmp_path):
    pipeline(2).save(tmp_path / "old"), pipeline(10).save(tmp_path / "new")
    old, new = contents(tmp_path / "old"), contents(tmp_path / "new")
    subprocess.run([sys.executable, "-c", INTERRUPTED, how, tmp_path], check=True, cwd=Path(__file__).parents[2])
    tries = list(tmp_path.glob("try*"))
    assert len(tries) > 12
    for folder in tries:
        found = {name: data for name, data in contents(folder).items() if not name.startswith(".")}
        assert found.items() <= old.items() or found.items() <= new.items()
        if how == "error":
            assert contents(folder) == old or (len(found) == 4 and found.items() <= new.items())
        pipeline(10).save(folder)
        assert contents(folder) == new


def test_a_failed_first_save_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), folders.whole_folder(tmp_path / "a" / "b", bool) as new:
        (new / "half").touch()
        with pytest.raises(oxinb.OxinbError, match="Another save"):
            pipeline(2).save(tmp_path / "a" / "b")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {}


@posix_only
def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "run.py")
    for save in (oxinb.load("sample:cnn").save, oxinb.place("sample:cnn", observe=False).save):
        with pytest.raises(oxinb.OxinbError, match="pipe or a device"):
            save(pipe)
    with pytest.raises(oxinb.OxinbError, match="pipe or a device"):
        pipeline(2).save(tmp_path)
    assert pipe.is_fifo() and list(tmp_path.iterdir()) == [pipe]


@posix_only
def test_a_private_file_stays_private(tmp_path):
    model, out = oxinb.load(weighted(tmp_path / "m.onnx")), tmp_path / "out"
    files = [*pipeline(2).save(out), out / "m.onnx", out / "m.onnx.data"]
    model.save(out / "m.onnx")
    for file in files:
        file.chmod(0o600)
    pipeline(3).save(out), model.save(out / "m.onnx")
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def test_weights_stay_while_another_model_needs_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = oxinb.load(weighted("big_m.onnx", 2))
    shutil.copy(weighted("m.onnx"), "backup.onnx")
    weights = Path("m.onnx.data").read_bytes()
    with pytest.raises(oxinb.OxinbError, match=r"backup\.onnx"):
        model.save("m.onnx")
    Path("backup.onnx").unlink()
    shutil.copy("big_m.onnx", "m.onnx")  # it names big_m.onnx.data, which only ends alike
    with pytest.raises(oxinb.OxinbError, match="another file"):
        model.save("m.onnx")
    assert Path("m.onnx.data").read_bytes() == weights


@posix_only
def test_the_lab_leaves_a_link_whose_disk_is_away(tmp_path):
    (tmp_path / lab.TOUR).symlink_to(tmp_path / "away")
    assert lab.TOUR not in lab.copy_notebooks(tmp_path) and (tmp_path / lab.TOUR).is_symlink()


@pytest.mark.skipif(sys.platform != "linux", reason="Wine is set up on Linux.")
def test_the_wine_set_up_takes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OXINB_CACHE", str(tmp_path))
    monkeypatch.setattr(wine.host, "check", lambda: None)
    for name in ("drive_c", "prefix"):
        (tmp_path / "wine" / name).mkdir(parents=True)
        (tmp_path / "wine" / name / "mine").touch()
    before = contents(tmp_path)
    with pytest.raises(oxinb.OxinbError, match="did not write"):
        wine.describe()
    assert not wine.remove() and contents(tmp_path) == before
    (tmp_path / "wine/setup.lock").touch()
    assert wine.remove() and sorted(contents(tmp_path / "wine")) == ["drive_c", "drive_c/mine"]


def test_an_add_on_takes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OXINB_ADDONS", str(tmp_path))
    home = (addon := ADDONS["webgpu"]).home
    for name in ("setup_notes/packages", "setup_original/mine", "setup_qb6h9yie/packages", "packages"):
        (home / name).mkdir(parents=True)
    addon.record.write_text("what I am working on")
    with pytest.raises(oxinb.OxinbError, match="not a file that oxinb wrote"):
        addons.describe(addon)
    assert not addons.remove(addon)
    left = {each.name for each in home.iterdir()} - {"setup.lock"}
    assert left == {"setup_notes", "setup_original", "packages", "current.txt"}


@posix_only
def test_a_full_disk_is_not_blamed_on_what_the_runtime_was_writing():
    import resource

    store, limits = Store(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with store.in_scratch_folder():
        Path("graph.onnx").touch()
    try:
        with pytest.raises(NoRoom), store.in_scratch_folder():
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
            raise RuntimeError("Failed to write external initializers")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(store.folder) == {}
    store.discard()


@posix_only
def test_a_model_that_does_not_fit_in_the_temporary_folder_is_removed():
    import resource

    host, limits = Host([sys.executable]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        folder = Path(host.facts["folder"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    model = parse("g (float[1] x) => (float[50000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(50_000, np.float32), "w"))
    with pytest.raises(oxinb.OxinbError, match="TMPDIR") as raised:
        host.upload(oxinb.load(model)._graph)
    assert type(raised.value) is oxinb.OxinbError and contents(folder) == {}
    host.stop()


@pytest.mark.parametrize("name", ["file", "/layer.0/Add_output_0", "x.npy"])
def test_oxinb_takes_a_reproducers_inputs(name, tmp_path):
    model = parse(BAD_GATHER.format("x"))
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    oxinb.isolate(model, "cpu").export(tmp_path)
    assert oxinb.isolate(tmp_path / "reproducer.onnx", "cpu", tmp_path / "inputs.npz").fault == "run"
    assert list(np.load(tmp_path / "inputs.npz")) == [name]
    assert subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True).returncode == 1


def test_a_users_file_that_equals_a_stage_stays_the_users(tmp_path):
    pipeline(2).stages["b"].save(mine := tmp_path / "b.onnx")
    before = mine.read_bytes()
    for _ in range(2):
        assert mine in pipeline(2).save(tmp_path)
    with pytest.raises(oxinb.OxinbError, match=r"b\.onnx"):
        pipeline(3).save(tmp_path)
    pipeline(2, "c").save(tmp_path)
    assert mine.read_bytes() == before


def test_a_stages_weights_stay_while_a_users_copy_needs_them(tmp_path):
    def staged(k):
        model = parse("g (float[999] x) => (float[999] y) { y = Mul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(999, k, np.float32), "w"))
        onnx.save(model, tmp_path / f"{k}.onnx", save_as_external_data=True, location=f"{k}.bin")
        return oxinb.Pipeline({"a": tmp_path / f"{k}.onnx"})

    first, second, folder = staged(1), staged(2), tmp_path / "saved"
    second.save(folder)
    first.save(folder)
    copy = shutil.copy(folder / "a.onnx", folder / "backup.onnx")
    first.save(folder)
    with pytest.raises(oxinb.OxinbError, match=r"backup\.onnx"):
        second.save(folder)
    pipeline(2).save(folder)
    assert (onnx.numpy_helper.to_array(onnx.load(copy).graph.initializer[0]) == 1).all()


@pytest.mark.parametrize("name", [folders.RECORD, "pipeline.json"])
def test_json_that_is_nested_too_deeply_vouches_for_nothing(name, tmp_path):
    (tmp_path / name).write_text("[" * 100_000)
    (tmp_path / "run.py").write_text("mine")
    with pytest.raises(oxinb.OxinbError, match=r"run\.py"):
        pipeline(2).save(tmp_path)
