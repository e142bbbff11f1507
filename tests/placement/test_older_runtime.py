"""ONNX Runtime 1.23 keeps no assignment record, so placement is read from its log."""

import shlex
import shutil
import subprocess
import sys

import pytest

import oxinb
from oxinb.paths import cache_dir
from oxinb.runtime.host import directml_host
from oxinb.runtime.wine import launch
from scripts.windows_suite import linked_setup
from tests.helpers import CASES, case

pytestmark = pytest.mark.directml


@pytest.fixture(scope="module")
def older_runtime():
    """The Wine set-up again, with another wheel in its Python."""
    if launch.python_command() is None:
        pytest.skip("Needs the Wine set-up.")
    folder = cache_dir() / "older-runtime"
    linked_setup(folder, without="onnxruntime*")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--only-binary=:all:"]
    target = ["--platform=win_amd64", "--python-version=3.11", "--target", folder / "python/Lib/site-packages"]
    subprocess.check_call([*pip, *target, "onnxruntime-directml==1.23.0"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OXINB_DIRECTML_PYTHON", shlex.join(launch.unverified_command(folder)))
        yield
        directml_host().stop()
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["conv_small", "conv_opset22", "fp16_det", "hardswish", "loop_slice_add", "lstm_batch_first"]
)
def test_placement_is_observed_and_the_rules_are_said_to_be_newer(older_runtime, name):
    placement = oxinb.place(case(name), observe=True)
    assert (placement.provenance.runtime, placement.counts) == ("1.23.0", CASES[name]["counts"])
    assert "rules of 1.24.4" in placement.summary
