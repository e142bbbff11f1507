import json
from dataclasses import replace

import numpy as np
import onnx
import psutil
import pytest

import oxinb
from oxinb.activity import Watcher, watched_by
from oxinb.analyses.survey import findings, rows
from oxinb.analyses.survey.models import SurveyCase, Undefined, build
from oxinb.analyses.survey.operands import Operand
from oxinb.analyses.survey.recipes import RECIPES, Recipe
from oxinb.cli import main
from oxinb.results.findings import Kind
from oxinb.results.journal import Journal
from tests.findings import said

QUICK = {"sizes": 256, "seconds": 0.002}


@pytest.fixture(scope="module")
def recorded():
    return oxinb.load_run("recorded:survey")


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 21, 25])
def test_recipes_give_valid_models(opset):
    built = set()
    for op in RECIPES:
        for kind in ("float32", "float16", "int8", "uint8", "int32", "int64", "bool"):
            try:
                model, _ = build(SurveyCase(op, kind, opset, 300))
            except Undefined as why:
                assert op in str(why)
                continue
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = model.ir_version, {"": opset}
            onnx.checker.check_node(model.graph.node[0], context)
            if (op, kind) != ("MeanVarianceNormalization", "float16"):  # ONNX's own body for it is float32 only
                onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            built.add(op)
    assert len(built) >= (140 if opset >= 21 else 80)


@pytest.mark.parametrize("op", ["Log", "Sqrt", "Acos", "Acosh", "Atanh", "Div", "Pow", "ReduceProd", "ReduceLogSum"])
def test_inputs_are_in_the_domain(op):
    model, feeds = build(SurveyCase(op, "float16", 21, 2**16))
    assert np.isfinite(oxinb.Session(model, "cpu").run(feeds)["y0"]).all()


@pytest.mark.directml
def test_rows_on_directml():
    run = oxinb.survey(["relu", "Det", "And", "ReverseSequence"], types="float32", opsets=[21], **QUICK)
    table = run.table.set_index("op")
    assert run.source == "observed" and list(table["verdict"]) == ["agrees", "on the CPU", "skipped", "differs"]
    assert 0 < table["directml_low_ms"]["Relu"] <= table["directml_ms"]["Relu"] <= table["directml_high_ms"]["Relu"]
    assert table["reason"]["Det"] == "no-kernel" and np.isnan(table["directml_ms"]["Det"])
    assert list(run.faults["op"]) == ["ReverseSequence"]


def test_without_directml_it_predicts(no_directml, tmp_path):
    run = oxinb.survey("Conv", types="float32", opsets=[21, 22], **QUICK)
    assert list(run.table["device"]) == ["directml", "cpu"] and list(run.table["verdict"]) == ["not run", "on the CPU"]
    assert run.table["directml_ms"].isna().all() and run.crossovers.empty and "predicted" in said(run, Kind.PLACEMENT)
    assert run.save_charts(tmp_path)


def test_an_operator_that_is_folded_away_is_not_timed(no_directml, monkeypatch):
    monkeypatch.setitem(RECIPES, "Shape", Recipe((Operand(),)))
    row = oxinb.survey("Shape", types="float32", **QUICK).table.iloc[0]
    assert (row["device"], row["verdict"]) == ("removed", "skipped") and np.isnan(row["cpu_ms"])


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_crash_or_hang_is_a_row(no_directml, monkeypatch, fault):
    real, struck = rows.time_runs, []

    def strike_once(runs, *arguments):
        with monkeypatch.context() as patch:
            if not struck:
                pid = runs[0].engine.host.pid
                assert pid  # psutil takes None for this process
                struck.append(getattr(psutil.Process(pid), fault)())
                patch.setenv("OXINB_TIMEOUT", "0.5")
            return real(runs, *arguments)

    monkeypatch.setattr(rows, "time_runs", strike_once)
    run = oxinb.survey(["Abs", "Neg"], types="float32", **QUICK)
    assert list(run.table["verdict"]) == ["crashes", "not run"] and run.table["cpu_ms"][1] > 0


def test_interruption_keeps_rows_and_resumes(no_directml, tmp_path):
    file, settings = tmp_path / "rows", {"types": "float32", **QUICK}
    watcher = Watcher(lambda doing, _: doing.startswith("Neg") and watcher.cancel.set())
    with watched_by(watcher):
        part = oxinb.survey(["Abs", "Neg"], resume=file, **settings)
    assert part.interrupted and "1 of 2" in said(part, Kind.INTERRUPTED)
    file.write_bytes(file.read_bytes() + b'["Neg, flo')
    whole = oxinb.survey(["Abs", "Neg"], resume=file, **settings)
    assert not whole.interrupted and whole.table["cpu_ms"][0] == part.table["cpu_ms"][0]
    assert len([json.loads(line) for line in file.read_bytes().splitlines()]) == 3
    with pytest.raises(oxinb.OxinbError, match="seconds is"):
        oxinb.survey("Abs", resume=file, seconds=1)


def test_journal_refuses_other_files_and_leaves_them(recorded, tmp_path):
    here, file = recorded.provenance, tmp_path / "rows"
    Journal(file, "survey", {}, here).add("a", {"x": 1})
    with pytest.raises(oxinb.OxinbError, match="driver 1"):
        Journal(file, "survey", {}, replace(here, adapters=(replace(here.adapters[0], driver="1"),)))
    assert Journal(file, "survey", {}, here).rows == {"a": {"x": 1}}
    for text in (b"my notes", b"[1]\n", b"{}\n", b"\xff\xfe\n"):
        file.write_bytes(text)
        with pytest.raises(oxinb.OxinbError, match="not a file that oxinb wrote"):
            Journal(file, "survey", {}, here)
        assert file.read_bytes() == text


def test_crossover_needs_every_larger_size_won_and_right(recorded):
    table = recorded.table.query("op == 'Add' and type == 'float32'").iloc[[0] * 4].assign(size=[1, 2, 3, 4])
    won = table.assign(faster=["directml", "", "directml", "directml"])
    assert findings.crossovers(won)["crossover"][0] == 3
    assert findings.crossovers(won.assign(verdict=["agrees"] * 3 + ["differs"]))["crossover"].isna().all()


def test_changes_name_both_drivers(recorded, tmp_path, capsys):
    assert recorded.changes_since(recorded).table.empty
    table, times = recorded.table.copy(), ["directml_ms", "directml_low_ms", "directml_high_ms"]
    table.loc[table["op"] == "Conv", times] *= 50
    table.loc[table["op"] == "Relu", times] *= 1.1
    table.loc[(table["op"] == "Exp") & (table["verdict"] == "agrees"), "verdict"] = "differs"
    table.loc[table["op"] == "Det", "device"] = "directml"
    adapter = recorded.provenance.adapters[0]
    provenance = replace(recorded.provenance, adapters=(replace(adapter, driver="99.1"),))
    replace(recorded, table=table, provenance=provenance).save(tmp_path / "new")
    assert main(["survey", "--open", str(tmp_path / "new"), "--since", "recorded:survey", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert {r["op"]: r["change"] for r in shown["table"]} == {"Conv": "slower", "Exp": "verdict", "Det": "placement"}
    assert all(each in shown["findings"][0] for each in (adapter.name, adapter.driver, "99.1"))


@pytest.mark.slow
def test_the_recording_is_from_a_gpu(recorded, tmp_path):
    assert recorded.source == "observed" and not recorded.provenance.software_adapter
    agreeing = recorded.table.query("verdict == 'agrees'").groupby("type")["op"].nunique()
    assert min(agreeing["float32"], agreeing["float16"]) >= 100
    assert "recorded" in recorded.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"operators": "Reul"}, "Relu"),
        ({"types": ["half"]}, "float16"),
        ({"sizes": [2**40]}, "whole numbers"),
        ({"opsets": []}, "empty"),
        ({"provider": "cpu"}, "cannot be"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(oxinb.OxinbError, match=words):
        oxinb.survey(**arguments)
