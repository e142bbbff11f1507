import json
import subprocess
import sys

import numpy as np
import pytest

import oxinb
from oxinb.advice.candidate import Candidate
from oxinb.advice.move import Move
from oxinb.rewrites.rule import Change
from oxinb.runtime.host import directml_host
from tests.helpers import awkwardly_named, parse

CHAIN = "g (float[N, 8] x) => (float[N, 8] y) { a = Tanh(x) b = Neg(a) y = Mul(b, x) }"
AT_RUN_TIME = oxinb.Provider("directml", fusion="runtime")
DRIVER = """
import json, os, tempfile, numpy
os.chdir(tempfile.mkdtemp())
for name, data in {files!r}.items():
    with open(name, "wb") as file:
        file.write(data)
exec({code!r})
print(json.dumps([({call}).tolist() for x in (numpy.full((n, 8), n / 4, "float32") for n in (1, 3, 3, 2))]))
"""
SAVED_SCRIPT = "import sys; sys.path.insert(0, '.'); from run import run"
EXPECTED = [np.full((n, 8), -np.tanh(n / 4) * n / 4) for n in (1, 3, 3, 2)]


def candidate(provider=AT_RUN_TIME, model=None):
    return Candidate(oxinb.load(model or parse(CHAIN)), provider)


def in_two_stages():
    return candidate()._changed((Move("split", None), Change("", on_cpu=frozenset("a"))))._delivered


def attempt(command, folder, code, call="run({'x': x})['y']"):
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    program = DRIVER.format(files=files, code=code, call=call)
    return subprocess.run([*command, "-"], input=program, capture_output=True, text=True, timeout=120, check=False)


def answers(*arguments):
    done = attempt(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def assert_right(found):
    for answer, expected in zip(found, EXPECTED, strict=True):
        np.testing.assert_allclose(answer, expected, rtol=1e-4)


def test_the_python_runs_on_the_cpu(tmp_path):
    (best := candidate(oxinb.Provider("cpu", threads=1, optimization="basic"))).save(tmp_path / "model.onnx")
    assert_right(answers([sys.executable], tmp_path, best.code_for("python")))


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("on_device", [False, True])
def test_the_python_runs_on_directml_as_shapes_change(on_device, tmp_path):
    (best := candidate()).save(tmp_path / "model.onnx")
    code = best.code_for("python", on_device=on_device) + "\nassert session.get_providers()[0].startswith('Dml')"
    if not on_device:
        assert_right(answers(directml_host().command, tmp_path, code))
        return
    twice = answers(directml_host().command, tmp_path, code, "run({'x': run({'x': x})['y']}, read=['y'])['y']")
    for found, once in zip(twice, EXPECTED, strict=True):
        np.testing.assert_allclose(found, -np.tanh(once) * once, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.directml
def test_the_python_of_a_pipeline_runs(tmp_path):
    (pipeline := in_two_stages()).save(tmp_path)
    assert_right(answers(directml_host().command, tmp_path, pipeline.code_for("python")))


@pytest.mark.parametrize("language", ["python", "csharp", "cpp"])
def test_every_language_has_the_options_and_sets_them_before_the_provider(language):
    code = in_two_stages().code_for(language)
    provider = {"python": "DmlExecutionProvider", "csharp": "Provider_DML(0)", "cpp": '"DML"'}[language]
    assert code.index("cpu_1.onnx") < code.index("enable_graph_capture") < code.index(provider)
    assert code.count("gpu_graph_id") == 1


@pytest.mark.parametrize("language", ["csharp", "cpp"])
def test_names_stay_inside_their_literals(language):
    model = awkwardly_named()
    model.graph.input[0].name = model.graph.node[0].input[0] = 'x"); evil();\n\\ 卷'
    code = candidate(model=model).code_for(language)
    assert code.isascii() and 'x");' not in code and "evil();\n" not in code


def test_a_default_can_be_overridden_in_a_pipeline(tmp_path):
    first = parse("g (float[N, 8] x, float[1] d) => (float[N, 8] t) <float[1] d = {5}> { a = Tanh(x) t = Add(a, d) }")
    last = parse("g (float[N, 8] t, float[N, 8] u) => (float[N, 8] y) { b = Neg(t) y = Mul(b, u) }")
    stages = {"first": candidate(oxinb.Provider("cpu"), first), "last": candidate(oxinb.Provider("cpu"), last)}
    (pipeline := oxinb.Pipeline(stages)).save(tmp_path)
    call = "run({'x': x, 'u': x, 'd': numpy.zeros(1, 'float32')})['y']"
    assert_right(answers([sys.executable], tmp_path, pipeline.code_for("python"), call))


def test_an_unknown_language_is_refused():
    with pytest.raises(oxinb.OxinbError, match="'python', 'csharp' and 'cpp'"):
        candidate().code_for("c#")


def test_no_language_picks_an_adapter_where_none_was_verified():
    untested = Candidate(oxinb.load(parse(CHAIN)), AT_RUN_TIME, device_id=None)
    pipeline = oxinb.Pipeline({"plain": parse(CHAIN), "advised": untested}, {"advised.x": "plain.y"})
    for code in map(pipeline.code_for, ("python", "csharp", "cpp")):
        assert "device_id" not in code and "_DML(" not in code and ('"DML"' in code or "DmlExecutionProvider" in code)


@pytest.mark.skipif(sys.platform == "win32", reason="Needs an onnxruntime without DirectML.")
def test_without_directml_the_python_fails_and_the_saved_script_says_so(tmp_path):
    (pipeline := in_two_stages()).save(tmp_path)
    assert "RuntimeError" in attempt([sys.executable], tmp_path, pipeline.code_for("python")).stderr
    done = attempt([sys.executable], tmp_path, SAVED_SCRIPT)
    assert_right(json.loads(done.stdout))
    assert done.stderr.count("runs on the CPU") == 1


@pytest.mark.directml
@pytest.mark.slow
def test_an_adapter_that_fails_is_not_replaced_by_the_cpu(tmp_path):
    absent = Candidate(oxinb.load(parse(CHAIN)), AT_RUN_TIME, device_id=99)
    (pipeline := oxinb.Pipeline({"only": absent})).save(tmp_path)
    for code in (pipeline.code_for("python"), SAVED_SCRIPT):
        done = attempt(directml_host().command, tmp_path, code)
        assert done.returncode and "887A0002" in done.stderr


@pytest.mark.directml
def test_the_saved_script_finds_an_adapter_by_itself(tmp_path):
    oxinb.Pipeline({"only": parse(CHAIN)}).save(tmp_path)
    code = f"{SAVED_SCRIPT}, session_1; assert session_1.get_providers()[0].startswith('Dml')"
    assert_right(answers(directml_host().command, tmp_path, code))


@pytest.mark.slow
@pytest.mark.directml
def test_code_for_windows_ml_does_not_run_unnoticed_on_another_runtime(tmp_path):
    (pipeline := oxinb.Pipeline({"only": candidate(oxinb.Provider("directml", runtime="windowsml"))})).save(tmp_path)
    assert "PackageNotFoundError" in attempt(directml_host().command, tmp_path, pipeline.code_for("python")).stderr
    assert "onnxruntime-windowsml" in attempt(directml_host().command, tmp_path, SAVED_SCRIPT).stderr
