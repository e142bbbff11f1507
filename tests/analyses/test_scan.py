import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import onnx
import pandas as pd
import psutil
import pytest

import oxinb
from oxinb.activity import Watcher, watched_by
from oxinb.analyses.scan import packed_model, task
from oxinb.cli import main
from oxinb.placement.place import placing_engine
from oxinb.results.findings import Kind
from oxinb.runtime.process import Process
from tests.findings import said
from tests.helpers import awkwardly_named, case, endless_loop
from tests.runtime.test_ssh import gone, until

SPAWN = multiprocessing.get_context("spawn")
NAMES = ["a/DET.ONNX", "a/b/det16.onnx", "broken.onnx", "conv22.onnx", "external.onnx", "odd 模型.onnx"]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "models"
    (folder / "a" / "b").mkdir(parents=True)
    for name, source in ((NAMES[0], "det_between_relus"), (NAMES[1], "fp16_det"), (NAMES[3], "conv_opset22")):
        shutil.copy(case(source), folder / name)
    (folder / "broken.onnx").write_bytes(b"not a model")
    cnn = oxinb.load("sample:cnn").to_proto()
    onnx.save(cnn, folder / "external.onnx", save_as_external_data=True, location="weights", size_threshold=512)
    onnx.save(awkwardly_named(), folder / NAMES[5])
    return folder


def predict(models, **options):
    return oxinb.scan(models, observe=False, **options)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.table, other.table)
    pd.testing.assert_frame_equal(one.causes, other.causes)


def after(number, action):
    """Acts once that many rows are finished, and collects their names."""
    seen = []
    watcher = Watcher(lambda name, _: (seen.append(name), len(seen) == number and action(watcher)))
    return watched_by(watcher), seen


def test_a_row_for_each_model_and_the_causes_ranked(folder, tmp_path):
    run = predict(folder)
    assert list(run.table["model"]) == NAMES
    assert list(run.table["status"]) == ["done", "done", "unreadable", "done", "done", "done"]
    assert set(run.table["source"]) == {"predicted", ""} and set(run.table["adapter"]) == {""}
    assert run.causes[["op", "reason", "models"]].values.tolist() == [["Det", "no-kernel", 3], ["Conv", "opset", 1]]
    assert "4 of 5 models (predicted)" in said(run, Kind.PLACEMENT)
    assert [bar.get_width() for bar in run.plot_causes().containers[0]] == [3, 1]
    run.save(tmp_path / "scan.oxinb")
    assert_same(oxinb.load_run(tmp_path / "scan.oxinb"), run)


@pytest.mark.parametrize("models", [[b""], ["sample:cnn", "sample:cnn"]])
def test_a_scan_with_no_causes_can_be_shown(models, tmp_path):
    run = predict(models)
    assert run.causes.empty and run.table["model"].nunique() == len(models)
    run.save(tmp_path / "scan.oxinb")
    assert oxinb.load_run(tmp_path / "scan.oxinb").report(tmp_path / "scan.html").exists()


def test_bad_input_is_refused(tmp_path, no_directml):
    for models, options, words in [
        (tmp_path, {}, "hold no"),
        (tmp_path / "none", {}, "no folder"),
        ([], {}, "no models"),
        (3, {}, "not int"),
        ("sample:cnn", {"executor": 2}, "Executor"),
        ("sample:cnn", {"compare": True, "observe": False}, "not for both"),
        ("sample:cnn", {"observe": True}, "cannot be observed"),
    ]:
        with pytest.raises(oxinb.OxinbError, match=words):
            oxinb.scan(models, **options)


def test_it_resumes_and_redoes_what_changed(folder, tmp_path):
    journal = tmp_path / "journal"
    with after(2, lambda watcher: watcher.cancel.set())[0]:
        cut = predict(folder, resume=journal)
    assert cut.interrupted and list(cut.table["model"]) == NAMES[:2]
    shutil.copy(case("conv_small"), folder / NAMES[0])
    watching, seen = after(0, None)
    with watching:
        assert not predict(folder, resume=journal).interrupted
        os.utime(folder / "weights", (1, 1))
        again = predict(folder, resume=journal)
    assert seen == [NAMES[0], *NAMES[3:], "external.onnx"]
    assert_same(again, predict(folder))


def test_the_cpu_standing_in_is_not_called_directml(no_directml):
    row = oxinb.scan([case("conv_small")], compare=True, seconds=0.01).table.iloc[0]
    assert row["ran_on"] == "cpu" and pd.isna(row["directml_ms"]) and row["passed"] is None


@pytest.mark.slow
def test_a_hang_is_a_row(no_directml, monkeypatch):
    monkeypatch.setenv("OXINB_TIMEOUT", "2")
    run = oxinb.scan([endless_loop(), case("conv_small")], compare=True, seconds=0.01)
    assert list(run.table["status"]) == ["timed out", "done"]


def test_a_crash_is_a_row(no_directml, monkeypatch):
    exchange = Process.exchange

    def killing_on_a_run(process, request, *arguments):
        if request["operation"] == "run" and not finished:
            psutil.Process(process.pid).kill()
        return exchange(process, request, *arguments)

    monkeypatch.setattr(Process, "exchange", killing_on_a_run)
    watching, finished = after(0, None)
    with watching:
        run = oxinb.scan([endless_loop(), case("conv_small")], compare=True, seconds=0.01)
    assert list(run.table["status"]) == ["crashed", "done"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["threads", "spawn", *["fork"] * (sys.platform == "linux")])
def test_any_executor_gives_the_same_tables(folder, kind):
    serial = predict(folder)
    pool = ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(2, multiprocessing.get_context(kind))
    with pool:
        assert_same(predict(folder, executor=pool), serial)


def test_a_packed_model_needs_no_files_unless_it_is_large(folder, monkeypatch):
    model, settings = oxinb.load(folder / "external.onnx"), task.Settings(False, False, "directml", 0)
    small = packed_model.PackedModel.of(model)
    monkeypatch.setattr(packed_model, "MOST_WEIGHT_BYTES", 10)
    large = packed_model.PackedModel.of(model)
    assert task.examine(large, settings).status == "done"
    folder.rename(folder.with_name("elsewhere"))
    assert task.examine(small, settings).status == "done"
    assert "Share the folder" in task.examine(large, settings).detail


@pytest.mark.slow
def test_a_broken_pool_keeps_the_finished_rows():
    with ProcessPoolExecutor(1, SPAWN) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        with after(1, lambda _: worker.kill())[0], pytest.warns(oxinb.OxinbWarning, match="BrokenProcessPool"):
            run = predict([case("conv_small")] * 100, executor=pool)
        assert run.interrupted and set(run.table["status"]) == {"done"}
        with pytest.raises(oxinb.OxinbError, match="Start a new one"):
            predict("sample:cnn", executor=pool)


@pytest.mark.slow
def test_dask_loses_nothing_with_a_worker(folder, capsys):
    distributed = pytest.importorskip("distributed")
    models, local = [folder] * 5, {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        worker = psutil.Process(min(client.run(os.getpid).values()))
        with after(1, lambda _: worker.kill())[0]:
            run = predict(models, executor=client)
        assert gone(worker)
        assert_same(run, predict(models))
        assert main(["scan", str(folder), "--predict", "--json", "--scheduler", cluster.scheduler_address]) == 0
    assert [row["model"] for row in json.loads(capsys.readouterr().out)["table"]] == NAMES


@pytest.mark.slow
def test_timing_waits_for_another_process(no_directml, monkeypatch, tmp_path):
    monkeypatch.setenv("OXINB_CACHE", str(tmp_path))
    engine = placing_engine(oxinb.Provider("directml"), None)
    with ProcessPoolExecutor(1, SPAWN) as pool, ThreadPoolExecutor(1) as caller:
        with task.turn_on(engine):
            assert len(oxinb.scan("sample:cnn", executor=pool).table) == 1  # placing needs no turn
            timing = caller.submit(oxinb.scan, [case("conv_small")], compare=True, seconds=0.01, executor=pool)
            time.sleep(2)
            assert not timing.done()
        assert timing.result().table["cpu_ms"][0] > 0


@pytest.mark.directml
def test_a_comparison_says_where_it_ran():
    row = oxinb.scan([case("conv_small")], compare=True, seconds=0.02).table.iloc[0]
    assert (row["source"], row["ran_on"], row["passed"]) == ("observed", "directml", True)
    assert row["adapter"] and row["machine"] and row["speedup"] == row["cpu_ms"] / row["directml_ms"]


def test_the_command(folder, capsys):
    assert main(["scan", str(folder), "--predict", "--fail-on-fallback"]) == 1
    assert "Det (no-kernel) affects 3 models" in capsys.readouterr().out
    assert main(["scan", str(folder / "external.onnx"), "--predict", "--fail-on-fallback"]) == 0
    assert main(["scan", str(folder / "broken.onnx"), "--predict", "--fail-on-fallback"]) == 1
    assert main(["scan", str(folder), "--jobs", "0"]) == 2


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_quietly(folder):
    command = [sys.executable, "-m", "oxinb", "scan", folder, "--predict"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_a_worker_that_cannot_notice_ends_with_its_notebook():
    code = "from oxinb.runtime.host import *; h = local_host(); h.facts; print(h.pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        worker = psutil.Process(int(notebook.stdout.readline()))
        worker.suspend()  # none of its threads runs, as when the runtime holds the interpreter's lock
        family = psutil.Process(notebook.pid).children(recursive=True)
        notebook.kill()
    until(lambda: all(map(gone, family)))
