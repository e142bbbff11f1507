import numpy as np
import onnx
import pytest

import oxinb
from oxinb.activity import Watcher, watched_by
from oxinb.advice.moves import speed_split
from oxinb.cli import main
from oxinb.results.findings import Kind
from oxinb.runtime.session import WorkerSession
from tests.advice.helpers import CHAIN, advise_allowed, rows, with_weights
from tests.findings import kinds, said
from tests.fixing import assert_same_outputs, outputs_of
from tests.helpers import parse

WITH_A_MAP = """g (float[4] x) => (float[4] y, float[100000, 4] attention) <int64[2] s = {100000, 4}> {
    y = Tanh(x)  e = Expand(y, s)  attention = Sigmoid(e) }"""


class TestOutputs:
    def test_only_those_named_stay(self, no_directml):
        model, feeds = parse(WITH_A_MAP), {"x": np.arange(4, dtype=np.float32)}
        advice = advise_allowed(model, outputs=["y"])
        assert list(advice.best.nodes["op"]) == ["Tanh"] and "'attention'" in advice.summary
        assert_same_outputs({"y": outputs_of(model, feeds)["y"]}, outputs_of(advice.best, feeds))

    def test_a_large_one_is_pointed_out_and_never_dropped_unasked(self, no_directml):
        advice = advise_allowed(
            parse(WITH_A_MAP), allow=("pin", "split"), metric=lambda a, b: b["attention"].ndim, threshold=2
        )
        dropping = rows(advice).loc["drop-outputs"]
        assert dropping["status"] == "not allowed" and "outputs=['y']" in dropping["why"]
        assert all(len(candidate.outputs) == 2 for candidate in advice.candidates.values())

    @pytest.mark.parametrize(("outputs", "why"), [(["z"], "it can have 'y' and 'attention'"), ([], "is empty")])
    def test_a_wrong_list_is_refused(self, outputs, why):
        with pytest.raises(oxinb.OxinbError, match=why):
            oxinb.advise(parse(WITH_A_MAP), outputs=outputs)

    def test_state_is_not_dropped_by_accident(self, no_directml):
        model = parse("g (float[4] x, float[4] h) => (float[4] y, float[4] hn) { hn = Add(x, h) y = Tanh(hn) }")
        with pytest.raises(oxinb.OxinbError, match="next step needs 'hn'"):
            advise_allowed(model, outputs="y", carry={"h": "hn"})
        assert len(advise_allowed(model, outputs="y", carry=False).best.outputs) == 1

    def test_the_command_takes_them(self, tmp_path, no_directml):
        onnx.save(parse(WITH_A_MAP), tmp_path / "m.onnx")
        assert main(["advise", str(tmp_path / "m.onnx"), "--keep-output", "y", "-o", str(tmp_path / "y.onnx")]) == 0
        assert list(oxinb.load(tmp_path / "y.onnx").outputs["name"]) == ["y"]

    @pytest.mark.slow
    @pytest.mark.directml
    def test_the_cpu_is_timed_without_them_too(self, timed):
        advice = advise_allowed(parse(WITH_A_MAP), outputs=["y"])
        assert len(advice.candidates["stay on the CPU"].outputs) == len(advice.best.outputs) == 1
        assert rows(advice)["median_ms"][["original", "drop-outputs", "stay on the CPU"]].gt(0).all()


class TestNoise:
    @pytest.mark.parametrize(
        ("node", "shape", "expected"),
        [
            ("RandomNormalLike <mean = 1.0, scale = 2.0> (x)", "N, 3", lambda x, noise: 1 + 2 * noise),
            ("RandomUniformLike <low = -1.0, high = 3.0> (x)", "N, 3", lambda x, noise: -1 + 4 * noise),
            ("RandomNormal <shape = [2, 3]> ()", "2, 3", lambda x, noise: noise),
            ("Bernoulli(x)", "2, 3", lambda x, noise: noise < x),
        ],
    )
    def test_it_becomes_an_input_with_the_same_distribution(self, node, shape, expected, no_directml):
        model = parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ r = {node} y = Add(x, r) }}")
        x = np.linspace(0, 1, 6, dtype=np.float32).reshape(2, 3)
        advice = advise_allowed(model, allow="noise", inputs={"x": x})
        declared = advice.best.to_proto().graph.input[1].type.tensor_type.shape
        noise = np.random.default_rng(0).random([dim.dim_value for dim in declared.dim], np.float32)
        y = outputs_of(advice.best, {"x": x, "noise": noise})["y"]
        np.testing.assert_allclose(y, x + expected(x, noise.ravel()[:6].reshape(2, 3)), rtol=1e-5, atol=1e-6)
        assert "'noise'" in advice.summary

    def test_it_lets_fixes_be_verified_and_needs_allowing(self, no_directml):
        model = parse("g (float[N, 3] x) => (float[N, 3] y) { r = RandomNormalLike(x) a = Add(x, r) y = Gelu(a) }", 20)
        assert "allow 'noise'" in " ".join(advise_allowed(model).table["why"])
        assert advise_allowed(model, allow="noise").best.fixes

    def test_noise_that_only_a_dropped_output_needs_is_no_input(self, no_directml):
        model = parse("g (float[2] x) => (float[2] y, float[2] r) { y = Relu(x) r = RandomNormalLike(x) }")
        assert list(advise_allowed(model, outputs=np.array(["y"]), allow="noise").best.inputs["name"]) == ["x"]

    def test_an_empty_input_still_runs(self, no_directml):
        model = parse("g (float[4, N] x) => (float[4, N] y) { r = RandomNormalLike(x) y = Add(x, r) }")
        feeds = {"x": np.zeros((4, 0), np.float32), "noise": np.zeros(2**18, np.float32)}
        assert outputs_of(advise_allowed(model, allow="noise").best, feeds)["y"].shape == (4, 0)


class TestBudget:
    def test_an_interrupt_in_a_pipelines_last_check_keeps_the_stages_advice(self, no_directml, tmp_path):
        def report(doing, _):
            if "original on cpu" in doing:
                raise KeyboardInterrupt

        pipeline = oxinb.Pipeline(
            {"a": parse(CHAIN), "b": parse("g (float[N, 8] y) => (float[N, 8] z) { z = Neg(y) }")}
        )
        with watched_by(Watcher(report)):
            advice = advise_allowed(pipeline, allow="pin")
        assert advice.whole is None and advice.best.stages["a"].fixes == ["pin"]
        advice.save(tmp_path / "a.oxinb")
        assert kinds(oxinb.load_run(tmp_path / "a.oxinb"))[0] is Kind.INTERRUPTED

    def test_with_none_the_known_faults_are_cured_and_the_rest_is_named(self, no_directml, tmp_path):
        advice = oxinb.advise("sample:cnn_opset22", budget=0)
        assert list(advice.table["candidate"]) == ["original", "lower-opset"] and not advice._interrupted
        assert "budget" in said(advice, Kind.CAVEAT)
        advice.save(tmp_path / "a.oxinb")
        assert "pin" in oxinb.load_run(tmp_path / "a.oxinb").untried

    def test_an_interrupt_gives_the_best_so_far_and_what_is_allowed_comes_first(self, no_directml):
        def report(doing, _):
            if "float16" in doing:
                raise KeyboardInterrupt

        with watched_by(Watcher(report)):
            advice = oxinb.advise(parse(CHAIN), allow="pin")
        assert advice.best.fixes == ["pin"] and advice._interrupted and "float16" in advice.untried


class TestFusionAtRunTime:
    def test_it_needs_steady_shapes_and_leaves_the_model_dynamic(self, no_directml):
        best = advise_allowed(parse(CHAIN), allow="steady-shapes").best
        assert best.provider.fusion == "runtime" and list(best.inputs["shape"]) == ["[N, 8]"]
        assert advise_allowed(parse(CHAIN), allow="pin", keep_dynamic="N").best.provider.fusion is True

    @pytest.mark.slow
    @pytest.mark.directml
    def test_a_change_of_shape_costs_what_it_adds_to_a_steady_call(self, timed, monkeypatch):
        def with_known_times(session, script, *more):
            batches.append([len(feeds["x"]) for feeds, _ in script])
            ms, rest = time_steps(session, script, *more)
            return np.full_like(ms, 1e6), rest

        batches, time_steps = [], WorkerSession.time_steps
        monkeypatch.setattr(WorkerSession, "time_steps", with_known_times)
        sets = [{"x": np.ones((size, 8), np.float32)} for size in (2, 5)]
        advice = advise_allowed(parse(CHAIN), also=["steady-shapes"], inputs=sets)
        table = rows(advice)
        assert table["reshape_ms"].dropna().to_dict() == {"runtime-fusion": 1e6 - table["median_ms"]["runtime-fusion"]}
        assert all(np.diff(sizes).all() for sizes in batches) and [2, 5] * 4 in batches
        assert table["status"]["runtime-fusion"] == "not allowed" and not advice.untried


class TestSplit:
    def costs(self, cpu, directml, copy):
        copies = np.broadcast_to(np.asarray(copy, float), len(cpu) + 1)
        return speed_split.Costs(np.array(cpu, float), np.array(directml, float), copies, copies)

    def test_each_side_gets_what_it_is_good_at(self):
        assert speed_split.best_stretch(self.costs([1, 1, 20, 20, 1], [9, 9, 2, 2, 9], 1)) == range(2, 4)

    def test_the_cut_is_where_little_crosses(self):
        assert speed_split.best_stretch(self.costs([1, 1, 20, 20], [19, 3, 2, 2], [1, 1, 8, 8, 1])) == range(1, 4)

    @pytest.mark.parametrize("directml", [[1, 1, 1], [9, 9, 9], [9, 4, 9]])
    def test_there_is_none_unless_it_beats_both(self, directml):
        assert speed_split.best_stretch(self.costs([5, 5, 5], directml, 1)) is None

    @pytest.mark.slow
    @pytest.mark.directml
    def test_it_is_verified_timed_and_only_listed_unless_allowed(self, timed, monkeypatch):
        # A software adapter beats the CPU on no stretch, so the choice among the measured costs is made here.
        seen = []
        monkeypatch.setattr(speed_split, "best_stretch", lambda costs: seen.append(costs) or range(2, 4))
        model, feeds = parse(CHAIN), {"x": np.ones((3, 8), np.float32)}
        listed = advise_allowed(model, also=["split"])
        assert rows(listed)["median_ms"]["split"] > 0 and "split" not in listed.candidates
        assert (seen[0].cpu > 0).any() and (seen[0].directml > 0).any() and len(seen[0].upload) == 5
        pipeline = advise_allowed(model, allow="split").candidates["split"]
        assert [provider.name for provider in pipeline.provider.values()] == ["cpu", "directml"]
        assert_same_outputs(outputs_of(model, feeds), outputs_of(pipeline, feeds, pipeline.provider))


class TestFloat16Search:
    @pytest.mark.slow
    @pytest.mark.directml  # the CPU would hide the loss, by computing in float32
    def test_nodes_inside_a_branch_are_converted_where_a_trial_bears_it_out(self):
        model = parse("""g (float[8] x, bool c) => (float[8] y) <float big = {3000.0}> { y = If(c) <
            then_branch = t () => (float[8] a) { s = Add(x, big) d = Sub(s, big) e = Tanh(d) f = Neg(e) a = Abs(f) },
            else_branch = e () => (float[8] b) { b = Neg(x) }> }""")
        reports = []
        with watched_by(Watcher(lambda doing, _: reports.append(doing))):
            advice = advise_allowed(model, allow="float16", inputs={"c": np.array(True)})
        assert reports.count("Trying partly-float16") == 1
        halved = advice.candidates["partly-float16"]
        assert "Convert 4 nodes" in halved.changes[0]
        feeds = {"x": np.linspace(-1, 1, 8, dtype=np.float32), "c": np.array(True)}
        assert_same_outputs(outputs_of(model, feeds), outputs_of(halved, feeds), 5e-3)


def test_a_model_whose_work_is_sized_by_its_data_is_not_pinned(no_directml):
    model = parse("""g (float[N] x) => (float[?, 128] y) <int64[1] one = {1}> {
        n = NonZero(x)  t = Transpose(n)  f = Cast <to = 1> (t)  h = MatMul(f, u)  y = MatMul(h, w) }""")
    advice = advise_allowed(
        with_weights(model, u=np.ones((1, 128), np.float32), w=np.eye(128, dtype=np.float32)), allow="pin"
    )
    assert "pin" not in advice.best.fixes and rows(advice)["status"]["pin"] == "rejected"
    assert np.isnan(rows(advice)["file_mb"]["pin"])  # it was refused before any file was made
