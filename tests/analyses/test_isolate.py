import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxinb
from benchmarks.isolation import CULPRITS, PLACES, bury, run_script
from oxinb.activity import Cancelled, Watcher, watched_by
from oxinb.analyses.isolate import shrinker
from oxinb.analyses.isolate.faults import Examiner
from oxinb.analyses.isolate.search import shrink
from tests.helpers import AWKWARD_NAMES, case, endless_loop, parse

SECRET = 1234.5678


def bad_gather():
    """Fails at run, because of one value that comes from a Constant node."""
    model = parse(f"""g (float[4, 3] x) => (float[4, 3] y) <float[3] w = {{{SECRET}, 2, 3}}> {{
        [scale] a = Mul(x, w)
        [where] i = Constant<value = int64[4] {{0, 1, 2, 9}}>()
        [pick] b = Gather(a, i)
        [after] y = Relu(b)
    }}""")
    model.graph.node[2].doc_string = "/home/someone/model.py"
    return model


def script(result, folder):
    result.export(folder)
    return subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True, timeout=60)


@given(st.sets(st.integers(0, 199), min_size=1, max_size=4))
def test_the_search_finds_exactly_the_nodes_that_are_needed(needed):
    chain = [{index - 1, index + 1} & set(range(200)) for index in range(200)]
    assert shrink(chain, needed.issubset) == sorted(needed)


def test_a_healthy_model_has_nothing_to_isolate(tmp_path):
    result = oxinb.isolate("sample:cnn", "cpu")
    assert (result.fault, result.nodes, result.reproducer) == (None, [], None)
    assert "nothing to isolate" in result.text
    with pytest.raises(oxinb.OxinbError, match="no reproducer"):
        result.export(tmp_path)


def test_absent_directml_is_an_error(no_directml):
    with pytest.raises(oxinb.OxinbError, match="Nothing was tested"):
        oxinb.isolate("sample:cnn")


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"provider": ("cpu", "cpu")}, {"provider": "nonsense"}])
def test_bad_options_are_refused(options):
    with pytest.raises(oxinb.OxinbError):
        oxinb.isolate("sample:cnn", **{"provider": "cpu", **options})


def test_a_failed_run_is_shrunk_and_the_script_tells_whether_it_is_cured(tmp_path):
    result = oxinb.isolate(bury(bad_gather(), 0.5, True, total=40), "cpu")
    assert (result.fault, result.nodes, result.has_weights, result.has_data) == ("run", ["pick"], False, False)
    assert "Gather" in result.text and "CPU cannot run" in result.text
    assert script(result, tmp_path).returncode == 1
    cured = onnx.load(tmp_path / "reproducer.onnx")
    assert b"someone" not in cured.SerializeToString()
    cured.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.arange(4), "i"))
    onnx.save(cured, tmp_path / "reproducer.onnx")
    assert subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True).returncode == 0
    (tmp_path / "inputs.npz").unlink()
    assert subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True).returncode == 2


def test_a_saved_result_keeps_the_findings_and_not_the_reproducer(tmp_path):
    result = oxinb.isolate(bad_gather(), "cpu")
    result.save(tmp_path / "run.oxinb")
    loaded = oxinb.load_run(tmp_path / "run.oxinb")
    assert (loaded.fault, loaded.nodes, loaded.summary) == ("run", ["pick"], result.summary)
    assert "pick" in loaded.report(tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(oxinb.OxinbError, match="holds no weights"):
        loaded.export(tmp_path)


def test_external_weights_are_replaced_and_names_stay_text(tmp_path):
    name = "".join(AWKWARD_NAMES)
    model = parse("g (float[N, 3] x) => (float[N, 5] y) { a = Relu(x)  y = Add(a, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((7, 3), SECRET, np.float32), "w"))
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = model.graph.node[1].name = name
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    result = oxinb.isolate(tmp_path / "m.onnx", "cpu", {"x": np.full((2, 3), SECRET)})
    assert (result.nodes, result.has_weights, result.has_data) == ([name], False, False)
    assert script(result, tmp_path / "out").returncode == 1
    assert all(np.float32(SECRET).tobytes() not in file.read_bytes() for file in (tmp_path / "out").iterdir())
    assert np.float32(SECRET) not in next(iter(np.load(tmp_path / "out" / "inputs.npz").values()))
    assert str(tmp_path) not in result.text
    assert all(line.startswith(("#", "    ")) for line in result.text.splitlines() if line)


def test_data_that_the_fault_needs_is_kept_and_declared(tmp_path):
    model = parse("g (float[6] x, int64[2] s) => (float[A, B] y) { a = Relu(x)  [fold] y = Reshape(a, s) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(SECRET), "unused"))
    result = oxinb.isolate(model, "cpu", {"s": [-1, -1]})
    assert (result.nodes, result.has_weights, result.has_data) == (["fold"], False, True)
    assert "the original ones" in result.summary


def test_a_fault_is_followed_into_the_branch_that_is_taken():
    model = parse("""g (float[3] x, bool c) => (float[1] y) <int64[1] i = {9}> {
        a = Relu(x)
        y = If(c) <then_branch = t () => (float[1] p) { b = Neg(a)  [inner] p = Gather(b, i) },
                   else_branch = e () => (float[1] q) { q = ReduceSum(a) }>
    }""")
    assert oxinb.isolate(model, "cpu", {"c": np.array(True)}).nodes == ["inner"]


@pytest.mark.slow
def test_a_crash_is_isolated(tmp_path):
    model = parse("""g (int32[2] x, int32[2] d) => (int32[2] y) {
        a = Identity(x)  b = Neg(d)  [trap] c = Div(a, b)  y = Abs(c)
    }""")
    result = oxinb.isolate(model, "cpu", {"x": [-(2**31)] * 2, "d": [1, 1]})
    if result.fault is None:
        pytest.skip("This processor does not trap when a division overflows.")
    assert (result.fault, result.nodes) == ("crash", ["trap"])
    assert sys.executable not in result.text
    assert script(result, tmp_path).returncode == 1


@pytest.mark.slow
def test_a_hang_is_isolated(monkeypatch, tmp_path):
    model = endless_loop()
    model.graph.node[0].name = "forever"
    model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["last"]))
    model.graph.output[0].name = "last"
    monkeypatch.setenv("OXINB_TIMEOUT", "1")
    result = oxinb.isolate(model, "cpu")
    assert (result.fault, list(result.table["op"])) == ("hang", ["Loop", "Identity", "Sin"])
    assert script(result, tmp_path).returncode == 1


def test_a_fault_that_does_not_repeat_is_not_shrunk(monkeypatch):
    examine = Examiner.examine

    def only_once(self, *arguments, **options):
        return None if self.trials else examine(self, *arguments, **options)

    monkeypatch.setattr(Examiner, "examine", only_once)
    result = oxinb.isolate(bad_gather(), "cpu")
    assert result.fault == "run" and "showed once" in result.summary
    assert result.nodes == ["scale", "pick", "after"] and result.has_weights


def test_it_can_be_cancelled():
    cancel = threading.Event()
    watcher = Watcher(lambda _doing, fraction: fraction and cancel.set(), cancel)
    with watched_by(watcher), pytest.raises(Cancelled):
        oxinb.isolate(bad_gather(), "cpu")


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("name", "place", "fault"),
    [("convtranspose_1d_dynamic", "side branch", "run"), ("fp16_square_overflow", "late", "values")],
)
def test_a_buried_directml_fault_is_found(name, place, fault, tmp_path):
    result = oxinb.isolate(bury(onnx.load(case(name)), *PLACES[place], total=24))
    assert result.fault == fault and CULPRITS[name] in result.nodes and len(result.nodes) <= 2
    shown = run_script(result.export(tmp_path))
    assert shown.returncode == 1 and b"The fault shows." in shown.stdout


@pytest.mark.slow
@pytest.mark.directml
def test_a_fault_of_fusion_follows_the_providers_options():
    result = oxinb.isolate(case("split_gate"))
    assert result.fault == "values" and "split_1" in result.nodes and not result.has_weights
    assert oxinb.isolate(case("split_gate"), oxinb.Provider("directml", fusion=False)).fault is None


@pytest.mark.slow
@pytest.mark.directml
def test_nodes_that_only_link_others_are_wired_past():
    # Among these neighbours the fault of Split is a refusal, which reaches past a Cast that changes nothing.
    with mock.patch.object(shrinker, "bypassed", wraps=shrinker.bypassed) as bypassed:
        result = oxinb.isolate(bury(onnx.load(case("split_gate")), 0.5, False, total=20))
    assert "Cast" in {node.op_type for node in bypassed.call_args_list[0].args[0].graph.main_nodes}
    assert "split_1" in result.nodes and "Cast" not in list(result.table["op"])


@pytest.mark.directml
def test_a_random_model_is_not_a_fault():
    model = parse("g (float[64] x) => (float[64] y) { a = Relu(x)  r = RandomNormalLike(a)  y = Add(a, r) }")
    assert oxinb.isolate(model).fault is None


@pytest.mark.slow
@pytest.mark.directml
def test_a_cut_that_makes_an_empty_tensor_an_output_is_not_the_same_fault():
    model = parse("""g (float[2, N] x) => (float[2, 1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        a = Abs(x) none = Slice(a, zero, zero, one) b = Concat <axis = 1> (a, none)
        c = ReduceLogSumExp <axes = [1]> (b) y = Neg(c) }""")
    found = oxinb.isolate(model, inputs=np.full((2, 4), 100, np.float32))
    assert list(found.table["op"]) == ["ReduceLogSumExp"]
