from dataclasses import replace

import filelock
import pytest

import oxinb
from oxinb.cli import main
from oxinb.runtime.addons import setup
from oxinb.runtime.addons.record import ADDONS, AddOn

TINY = AddOn("tiny", "A tiny wheel", "six==1.17.0")


@pytest.fixture(autouse=True)
def _empty(tmp_path, monkeypatch):
    monkeypatch.setenv("OXINB_ADDONS", str(tmp_path / "add ons"))


@pytest.mark.parametrize(("provider", "name"), [("webgpu", "webgpu"), ("directml@windowsml", "windowsml")])
def test_what_is_not_set_up_names_its_command(provider, name, no_directml):
    run = oxinb.compare("sample:cnn", ["cpu", provider], seconds=0)
    assert run.passed is None and run.latency["fell_back"].iloc[1] and f"'oxinb setup {name}'" in run.summary
    assert (run.placement is None) == (name == "webgpu")
    with pytest.warns(oxinb.OxinbWarning, match=f"oxinb setup {name}"):
        oxinb.Session("sample:cnn", provider)
    for analysis in (oxinb.isolate, lambda model, each: oxinb.place(model, provider=each, observe=True)):
        with pytest.raises(oxinb.OxinbError, match=f"oxinb setup {name}"):
            analysis("sample:cnn", provider)


@pytest.mark.slow
def test_a_failed_or_interrupted_set_up_leaves_the_working_one():
    def failing(error):
        def verify(_):
            raise error

        return verify

    assert setup.install(TINY, lambda folder: "adapter") == "adapter"
    working, newer = TINY.folder, replace(TINY, wheel="six==0.0.999")
    with pytest.raises(oxinb.OxinbError, match="nothing has changed"):
        setup.install(newer, lambda folder: "")
    with pytest.raises(oxinb.OxinbError, match="wrong values"):
        setup.install(TINY, failing(oxinb.OxinbError("wrong values")))
    with pytest.raises(KeyboardInterrupt):
        setup.install(TINY, failing(KeyboardInterrupt()))
    assert list(TINY.home.glob("setup_*")) == [working] and (working / "packages/six.py").exists()
    assert TINY.is_current and newer.folder == working and not newer.is_current
    assert setup.remove(TINY) and not working.exists() and not setup.remove(TINY)


def test_a_second_set_up_is_kept_out():
    TINY.home.mkdir(parents=True)
    with filelock.FileLock(TINY.home / "setup.lock"), pytest.raises(oxinb.OxinbError, match="Another"):
        setup.install(TINY, lambda folder: "")


def test_it_asks_first(monkeypatch, capsys):
    monkeypatch.setattr("builtins.input", lambda _: "n")
    assert main(["setup", "webgpu"]) == 2
    assert "onnxruntime-ep-webgpu" in capsys.readouterr().out and not ADDONS["webgpu"].home.exists()


def test_a_software_adapter_beside_a_gpu_is_named():
    recorded = oxinb.load_run("recorded:minilm-runtimes")
    gpu, other = recorded.provenance.adapters
    mixed = replace(recorded.provenance, adapters=(gpu, replace(other, name="llvmpipe", software=True)))
    assert "The timings on llvmpipe say nothing" in replace(recorded, provenance=mixed).summary
    assert "went through Wine, but webgpu and webgpu (pinned) did not" in recorded.summary
