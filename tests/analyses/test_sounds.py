import base64
import json
import re

import numpy as np
import onnx
import pytest
import soundfile

import oxinb
from tests.helpers import parse

TONE = (0.5 * np.sin(np.arange(8000) * np.pi / 4)).astype(np.float32)[None]  # at an eighth of the rate


def model(body="audio = Identity(x)"):
    return parse(f"g (float[1, N] x) => (float[1, M] audio) {{{body}}}")


def times(factor):
    return model(f"k = Constant<value_float = {factor}>() audio = Mul(x, k)")


def compared(changed, original=None, **options):
    return oxinb.compare_models(original or model(), changed, ["cpu"], {"x": TONE}, seconds=0, **options)


@pytest.fixture(scope="module")
def halved():
    return compared(times(0.5), metric="spectrum")


def test_the_spectrum_decides_the_verdict(halved):
    assert halved.passed is False
    inverted = compared(times(-1.0), metric="spectrum")
    assert inverted.passed is True and inverted.with_tolerance(1e-3).passed is False


def test_each_side_is_saved_and_played_at_its_own_level(halved, tmp_path):
    files = halved.save_sounds(tmp_path, rate=8000)
    for file, gain in zip(files, (1, 0.5), strict=True):
        samples, rate = soundfile.read(file)
        assert rate == 8000 and np.abs(samples - gain * TONE[0]).max() < 1e-4
    played = re.findall(r'base64,([^"]+)', halved.play_sounds(rate=8000).data)
    assert list(map(base64.b64decode, played)) == [file.read_bytes() for file in files]


def test_a_file_of_the_users_is_never_replaced(halved, tmp_path):
    (file, _) = halved.save_sounds(tmp_path, rate=8000)
    halved.save_sounds(tmp_path, rate=16000)
    file.write_bytes(b"mine")
    with pytest.raises(oxinb.OxinbError, match=file.name):
        halved.save_sounds(tmp_path, rate=8000)
    assert file.read_bytes() == b"mine"


def test_the_chart_has_each_waveform_and_spectrogram(halved):
    changed, changed_spectrum, original, spectrum = halved.plot_sounds(rate=16000).child_axes
    assert [round(each.dataLim.y1, 2) for each in (original, changed)] == [0.5, 0.25]
    assert original.get_xlim() == (0, 0.5)
    levels, lower = (each.images[0].get_array()[:, 10] for each in (spectrum, changed_spectrum))
    assert levels.argmax() / (len(levels) - 1) * spectrum.get_ylim()[1] == 2  # kHz
    assert levels.max() - lower.max() == pytest.approx(6.02, abs=0.01)


def test_the_rate_is_never_guessed(halved, tmp_path):
    assert halved.plot_sounds().child_axes[0].get_xlim() == (0, 8000)
    for call in (halved.play_sounds, lambda: halved.save_sounds(tmp_path), lambda: halved.plot_sounds(rate=0)):
        with pytest.raises(oxinb.OxinbError, match="rate"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "settings", "rate"),
    [
        ("metadata", {"sample_rate": "24000"}, 24000),
        ("voice.onnx.json", {"audio": {"sample_rate": 22050}}, 22050),
        ("config.json", {"sampling_rate": 16000, "upsample_rates": [8, 8]}, 16000),
        ("config.json", {"sampling_rate": 16000, "output_sampling_rate": 48000}, 48000),
        ("config.json", {"encoder": {"sampling_rate": 16000}, "decoder": {"sampling_rate": 24000}}, None),
        ("config.json", "no settings", None),
    ],
)
def test_the_rate_comes_from_the_model_or_its_files(tmp_path, source, settings, rate):
    proto = model()
    if source == "metadata":
        onnx.helper.set_model_props(proto, settings)
    else:
        (tmp_path / source).write_text(json.dumps(settings))
    onnx.save(proto, tmp_path / "voice.onnx")
    run = oxinb.compare(tmp_path / "voice.onnx", ["cpu"], {"x": TONE}, seconds=0)
    assert run.plot_sounds().child_axes[0].get_xlim()[1] == pytest.approx(8000 / (rate or 1))


def test_a_provider_that_fell_back_has_no_sound(tmp_path):

    run = oxinb.compare(model(), ["cpu", "directml:99"], {"x": TONE}, seconds=0)
    assert [file.name for file in run.save_sounds(tmp_path, rate=8000)] == ["cpu.wav"]


def test_labels_stay_text(tmp_path):
    providers = [oxinb.Provider("cpu", label=label) for label in ("../<b>", "../<B>")]
    run = oxinb.compare(model(), providers, {"x": TONE}, seconds=0)
    assert len({file for file in run.save_sounds(tmp_path, rate=8000) if file.parent == tmp_path}) == 2
    assert "<b>" not in run.play_sounds(rate=8000).data


def test_a_saved_run_and_a_classifier_have_no_sound(halved, tmp_path):
    halved.save(tmp_path / "run.oxinb")
    for run in (oxinb.load_run(tmp_path / "run.oxinb"), oxinb.compare("sample:cnn", ["cpu"], seconds=0)):
        assert not run.plot_sounds().child_axes
        with pytest.raises(oxinb.OxinbError, match="sound"):
            run.save_sounds(tmp_path, rate=8000)
