import json

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.analyses.profile.result import COPIES, Part, PartTime, largest_part
from oxinb.results.findings import Kind
from scripts.public_models import PUBLIC_MODELS
from tests.findings import kinds, said
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse


def with_weights(model, **shapes):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    return model


def residual():
    graph = """g (float[1,32,16,16] x) => (float[1,32,16,16] y) {
        a = Conv(x, u)
        b = Relu(a)
        c = Conv(b, v)
        d = Add(c, b)
        e = Relu(d)
        y = Conv(e, w)
    }"""
    return with_weights(parse(graph), **dict.fromkeys("uvw", (32, 32, 1, 1)))


def sources(run):
    return dict(zip(run.table["id"], run.table["sources"], strict=True))


def test_kernels_that_the_cpu_renames_and_fuses_find_their_nodes():
    run = oxinb.profile(residual(), runs=2)
    assert sources(run) == {"n0": ["n0", "n1"], "n2": ["n2", "n3", "n4"], "n5": ["n5"]}
    assert run.runs == 2
    assert (run.table["calls"] == 1).all()
    assert 0 < run.kernel_share <= 1
    assert run.operators["ms"].sum() == pytest.approx(run.table["ms"].sum())
    times, names = run._node_columns()["CPU time (ms)"], run.table.set_index("id")["name"]
    assert {id for id, each in times.items() if isinstance(each, float)} == {"n0", "n2", "n5"}
    assert [times[id] for id in ("n1", "n3", "n4")] == [f"in '{names[id]}'" for id in ("n0", "n2", "n2")]


def test_value_names_that_would_break_the_profilers_json():
    model = residual()
    names = dict(zip("abcdex", AWKWARD_NAMES, strict=True))
    model.graph.input[0].name = names["x"]
    for node in model.graph.node:
        node.name = "same"
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
    assert sources(oxinb.profile(model, runs=1)) == sources(oxinb.profile(residual(), runs=1))


def test_a_loop_counts_without_its_body():
    model = parse("""g (float[192,192] x) => (float[192,192] y) <int64 n = {6}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[192,192] a) => (bool d, float[192,192] z) {
            d = Identity(c)
            z = Sin(a)
        }>
    }""")
    run = oxinb.profile(model, runs=1)
    body = run.table.set_index("op").loc["Sin"]
    assert (body["graph"], body["calls"]) == ("main/n0:body", 6)
    assert "Loop" in set(run.table["op"])
    assert run.table["ms"].sum() <= run.run_ms


def test_local_functions_and_expanded_operators_count_towards_their_node():
    model = parse(
        """g (float[8,8] x) => (float[8,8] y) {
            a = local.Twice(x)
            b = Mish(a)
            c = local.Twice(b)
            y = Mish(c)
        }
        <domain: "local", opset_import: ["" : 18]>
        Twice (p) => (r) { q = Sin(p) r = Cos(q) }""",
        18,
        ', "local" : 1',
    )
    table = oxinb.profile(model, runs=1).table.set_index("id")
    assert sorted(table.index) == ["n0", "n1", "n2", "n3"]
    assert list(table["kernels"][["n0", "n2"]]) == ["Sin, Cos"] * 2


@pytest.mark.parametrize("name", ["ocr_classifier", "silero"])
def test_public_models_are_linked(public, name):
    known = PUBLIC_MODELS[name]
    run = oxinb.profile(public(name), inputs=known.inputs, shapes=known.shapes, runs=1)
    assert (run.table["id"] != "").all()
    assert run.kernel_share <= 1


def test_saving_and_drawing_with_awkward_names(tmp_path):
    run = oxinb.profile(awkwardly_named(), runs=1)
    assert set(run.table["name"]) == set(AWKWARD_NAMES)
    run.save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb")
    assert json.loads(again.to_json())["table"] == json.loads(run.to_json())["table"]
    assert AWKWARD_NAMES[0] not in again.report(tmp_path / "report.html").read_text("utf-8")


def test_a_model_without_kernels():
    run = oxinb.profile(parse("g () => (float[1] y) { y = Constant<value = float[1] {1}>() }"), runs=1)
    assert run.table.empty
    assert not run.plot_nodes().axison
    assert run.operators.empty and kinds(run)[0] is Kind.SPEED


def test_bad_requests():
    with pytest.raises(oxinb.OxinbError, match="runs is a whole number"):
        oxinb.profile(residual(), runs=0)
    with pytest.raises(oxinb.OxinbError, match=r"oxinb fed"):
        oxinb.profile(parse("g (float[n] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }"))


def test_the_cpu_is_not_passed_off_as_directml(no_directml):
    run = oxinb.profile(residual(), "directml", runs=1)
    assert set(run.table["device"]) == {"cpu"}
    assert kinds(run)[0] is Kind.NOT_TESTED
    assert run.plot_operators().figure.get_suptitle().startswith("DirectML was not tested")


@pytest.mark.slow
@pytest.mark.directml
def test_each_time_on_directml_says_what_it_measures():
    run = oxinb.profile(awkwardly_named(), "directml", runs=2)
    assert set(run.table["name"]) == {*AWKWARD_NAMES, COPIES}
    for table in (run.table, run.operators):
        assert set(zip(table["device"], table["measures"], table["gpu_ms"].notna(), strict=True)) == {
            ("directml", "submission time", True),
            ("directml", "copy time", False),
            ("cpu", "CPU time", False),
        }
    assert set(run._node_columns()["CPU time (ms)"]) == {"n1"}
    assert next(iter(run._node_columns())) == "GPU work (ms)"
    assert list(run.parts["part"]) == ["upload", "GPU work", "CPU nodes", "dispatch", "download"]
    assert "fusion" in said(run, Kind.CAVEAT) and f"{run.parts['share'].sum():.0%}" in run.summary


def with_a_heavy_node():
    """Its tensors are no larger than the others', so sizes do not give it away."""
    graph = """g (float[1,32,32,32] x) => (float[1,32,32,32] y) {
        a = Sin(x)
        b = Conv(a, u)
        c = Cos(b)
        d = Conv <pads = [4, 4, 4, 4]> (c, v)
        e = Sin(d)
        y = Conv(e, w)
    }"""
    return with_weights(parse(graph), u=(32, 32, 1, 1), v=(32, 32, 9, 9), w=(32, 32, 1, 1))


@pytest.mark.slow
@pytest.mark.directml
def test_a_heavy_node_in_a_light_graph_comes_first(tmp_path):
    run = oxinb.profile(with_a_heavy_node(), "directml", runs=2)
    assert run.table["id"][0] == "n3"
    assert run.parts["part"][run.parts["ms"].idxmax()] == Part.GPU and Part.GPU in run.summary.splitlines()[0]
    run.save(tmp_path / "run.oxinb")
    assert oxinb.load_run(tmp_path / "run.oxinb").summary == run.summary
    assert run.plot_parts().get_xlabel() == "time per call (ms)"


@pytest.mark.slow
@pytest.mark.directml
def test_nodes_beyond_the_budget_have_no_gpu_time():
    run = oxinb.profile(with_a_heavy_node(), "directml", runs=1, budget=1e-6)
    assert run.table["gpu_ms"].isna().all() and "6 nodes" in said(run, Kind.CAVEAT)


def test_only_directml_has_parts():
    run = oxinb.profile(residual(), runs=1)
    assert run.parts.empty and not run.plot_parts().axison


@pytest.mark.parametrize(("work", "said"), [(72, "about 90% of 37 ms"), (30, "30 ms of 37 ms")])
def test_a_part_is_never_said_to_be_longer_than_its_call(work, said):
    assert said in largest_part([PartTime(Part.GPU, work, work / 37), PartTime(Part.CPU, 8, 8 / 37)], 37)
