import json
import subprocess
import sys
from functools import cache

import numpy as np
import onnx
import pytest

import oxinb
from oxinb import OxinbError
from oxinb.advice import ranking
from oxinb.advice.candidate import Candidate
from oxinb.advice.moves import fixed_cache
from oxinb.advice.moves.known_faults import everywhere
from oxinb.advice.runs import Runs
from oxinb.advice.trial import OnDevice, Trial
from oxinb.model.model import graph_of
from oxinb.rewrites import tanh_gelu
from oxinb.rewrites.fixed_cache.attention import AttentionBuilder
from oxinb.rewrites.rule import Change
from oxinb.runtime.host import directml_host
from tests.advice.helpers import advise_allowed, only_moves, slow_machine
from tests.advice.test_code import attempt
from tests.execution.test_generation import GENERATORS, expected
from tests.stateful import accumulator

LENGTH = 48


def advise(name, **options):
    options = {"max_length": LENGTH, "budget": 0, "steps": 3} | options
    with slow_machine():  # or the original is verified too, and DirectML compiles it again for every token
        return advise_allowed(GENERATORS / name, inputs=expected(name)["prompt_ids"], trials=1, **options)


@cache
def advised(name):
    return advise(name)


def script_tokens(command, folder, code, wanted):
    call = f"numpy.array([generate([5, 6], 3), generate({wanted['prompt_ids']}, 24)][1])"
    done = attempt(command, folder, code, call)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])[0]


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["llama_genai", "t5"])
def test_the_best_writes_the_right_tokens_in_a_session_and_from_its_folder(name, tmp_path):
    advice, wanted = advised(name), expected(name)
    row = advice.table[advice.table["status"] == "best"].iloc[-1]
    assert "fixed-cache" in row["fixes"] and row["directml"] == "agrees"
    assert advice.after.counts["cpu"] == 0 and "dynamic-shapes" not in set(advice.after.warnings["hazard"])
    with oxinb.Session(advice.best, advice.best.provider, fallback=False) as session:
        assert session.generate(wanted["prompt"], max_tokens=24).tokens == wanted["tokens"]
    advice.best.save(tmp_path)
    code = "import sys; sys.path.insert(0, '.'); from run import generate"
    assert script_tokens(directml_host().command, tmp_path, code, wanted) == wanted["tokens"]
    assert advice.best.code_for("python") == (tmp_path / "run.py").read_text("utf-8")


@pytest.mark.slow
def test_the_graphs_of_a_folder_share_their_weights_and_run_without_oxinb(tmp_path):
    best, wanted = advised("llama").best, expected("llama")
    best.save(tmp_path)
    best.save(tmp_path)
    assert (tmp_path / "weights.data").stat().st_size < 1.2 * (GENERATORS / "llama" / "model.onnx").stat().st_size
    assert script_tokens([sys.executable], tmp_path, best.code_for("python"), wanted) == wanted["tokens"]
    too_long = [sys.executable, "-c", f"import run; run.generate([5] * {LENGTH + 1}, 1)"]
    assert f"max_length={LENGTH}" in subprocess.run(too_long, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.slow
def test_a_fault_that_shows_only_in_a_full_cache_is_found(monkeypatch):
    def hides_the_oldest_place(self):
        return self.add("Or", hidden(self), self.array(np.arange(self.max_length) == 0))

    hidden = AttentionBuilder._right_aligned_mask
    monkeypatch.setattr(AttentionBuilder, "_right_aligned_mask", hides_the_oldest_place)
    advice = advise("llama", max_length=LENGTH + 1)
    assert advice.best.provider.max_length is None
    assert set(advice.table.loc[advice.table["costs"] == "max-length", "status"]) == {"rejected"}


@pytest.mark.slow
@pytest.mark.directml
def test_without_a_length_steps_decide_and_nothing_recompiles_at_each_token(monkeypatch):
    monkeypatch.setattr(Runs, "is_timed", lambda *_: True)
    with only_moves(lambda move: move.name in ("pin", "runtime-fusion", "fixed-cache")):
        advice = advise("llama", max_length=None, allow=("pin",), also=["max-length"], budget=1e6)
    table = advice.table.set_index("candidate")
    assert advice.best.provider.max_length is None
    assert not any({"pin", "runtime-fusion"} & set(fixes) for fixes in table["fixes"])
    assert table.loc["fixed-cache", "status"] == "not allowed" and "max_length=" in table.loc["fixed-cache", "why"]
    timed = table.loc[["original", "fixed-cache", "stay on the CPU"]]
    assert (timed["step_ms"] == timed["median_ms"]).all() and timed["prompt_ms"].notna().all()


@pytest.mark.slow
def test_a_length_that_the_model_or_the_prompt_cannot_have_is_refused():
    for length in (10, 300):
        advice = advise("gpt2", max_length=length)
        assert advice.best.provider.max_length is None
        assert "rejected" in set(advice.table.loc[advice.table["candidate"] == "fixed-cache", "status"])
    with pytest.raises(OxinbError, match="language model"):
        advise_allowed(accumulator(), max_length=LENGTH)
    with pytest.raises(OxinbError, match="max_length"):
        advise("gpt2", max_length="long")
    with pytest.raises(OxinbError, match="'decoder' is asked for on the CPU"):
        advise("t5", provider={"encoder": "directml", "decoder": "cpu"})


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["llama_genai", "t5"])
def test_on_a_gpu_the_step_is_replayed_and_new_texts_stay_right(name, monkeypatch, tmp_path):
    monkeypatch.setattr(Runs, "is_timed", lambda *_: True)
    monkeypatch.setattr(
        ranking, "choose", lambda found, _: max(found, key=lambda t: len(t.candidate.fixes), default=None)
    )
    best, wanted = (advice := advise(name)).best, expected(name)
    assert name != "t5" or (advice.whole.passed and "fell back" not in advice.summary)  # its decoder has an If
    assert "replay" in (best.stages["decoder"] if name == "t5" else best).fixes
    best.save(tmp_path)
    code = "import sys; sys.path.insert(0, '.'); from run import *; generate([7], 2); assert load()._replay"
    assert script_tokens(directml_host().command, tmp_path, code, wanted) == wanted["tokens"]
    assert "graph_capture" not in best.code_for("cpp")


def test_a_generator_and_a_pipeline_do_not_replace_each_other(tmp_path):
    saved = [advised("llama").best, oxinb.load(GENERATORS / "t5")]
    for name, (first, second) in {"generator": saved, "pipeline": saved[::-1]}.items():
        first.save(folder := tmp_path / name)
        before = {file: file.read_bytes() for file in folder.iterdir()}
        with pytest.raises(OxinbError, match=f"saved {name}"):
            second.save(folder)
        assert {file: file.read_bytes() for file in folder.iterdir()} == before
    with pytest.raises(OxinbError, match=r"run\.py"):
        oxinb.load(tmp_path / "generator")


@pytest.mark.parametrize(("original", "cures"), [(OnDevice.DIFFERS, ["unfused-gelu"]), (OnDevice.AGREES, [])])
def test_a_fault_that_a_fixed_cache_only_keeps_under_the_tolerance_is_cured_in_the_best(original, cures):
    model = Candidate(oxinb.load(GENERATORS / "gpt2"), oxinb.Provider("directml"))
    start = Trial(model, oxinb.place(model, observe=False), on_directml=original)
    fixed = model._changed((fixed_cache.SUGGESTED, Change("", options={"max_length": LENGTH})))
    graph = graph_of(model).with_shapes(start.placement.shapes)
    cured = fixed._changed((everywhere(tanh_gelu.RULE), tanh_gelu.RULE.apply(graph)))
    placed = {candidate: oxinb.place(candidate, observe=False) for candidate in (fixed, cured)}
    trials = [Trial(candidate, found, on_directml=OnDevice.AGREES, parent=start) for candidate, found in placed.items()]
    assert ranking.choose(trials).candidate.fixes == ["fixed-cache", *cures]


@pytest.mark.slow
def test_outputs_that_generating_never_reads_are_left_out():
    t5, wanted = oxinb.load(GENERATORS / "t5"), expected("t5")
    encoder = graph_of(t5.stages["encoder"]).edit()
    encoder.graph.node.append(onnx.helper.make_node("Neg", ["last_hidden_state"], ["attentions"]))
    encoder.graph.output.add().CopyFrom(encoder.graph.output[0])
    encoder.graph.output[-1].name = "attentions"
    model = oxinb.Pipeline(t5.stages | {"encoder": t5.stages["encoder"]._derive(encoder, "encoder")}, t5.links)
    with slow_machine():
        advice = oxinb.advise(model, inputs=wanted["prompt_ids"], max_length=LENGTH, budget=0, steps=3, trials=1)
    assert list(graph_of(advice.best.stages["encoder"]).outputs) == ["last_hidden_state"]
    assert "never reads: 'attentions'" in advice.summary and "attentions" in graph_of(model.stages["encoder"]).outputs
    with oxinb.Session(advice.best, "cpu") as session:
        assert session.generate(wanted["prompt_ids"], max_tokens=24).tokens == wanted["tokens"]
