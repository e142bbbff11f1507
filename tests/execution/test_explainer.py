"""Every report of a provider's failure has what `place` knows, and a next step that can help."""

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.backends.directml.faults import FAULTS
from oxinb.cli import main
from oxinb.remedies import Remedy
from tests.helpers import parse

ALLOWZERO = next(each.detail for each in FAULTS if each.name == "reshape-allowzero")
HINT = "shapes={"
PINNED = oxinb.Provider("directml", pin=True)


def reshaping(allowzero):
    """As PyTorch's default exporter writes it."""
    text = f"""g (float[N, 2, 3] x) => (float[N, 6] y) <int64[2] s = {{-1, 6}}> {{
        r = Relu(x) [view] v = Reshape <allowzero = {allowzero}> (r, s) y = Tanh(v) }}"""
    return parse(text, 18)


def raised(function, *arguments, **options):
    with pytest.raises(oxinb.OxinbError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def session_warning(model):
    with pytest.warns(oxinb.OxinbWarning) as caught:
        oxinb.Session(model).run()
    return str(caught[0].message)


REPORTS = {
    "compare": lambda model: oxinb.compare(model, seconds=0).summary,
    "compare, pinned": lambda model: oxinb.compare(model, ["cpu", PINNED], seconds=0).summary,
    "compare, no fallback": lambda model: raised(oxinb.compare, model, seconds=0, fallback=False),
    "sweep": lambda model: oxinb.sweep(model, N=[2], seconds=0).summary,
    "Session": session_warning,
    "Session, no fallback": lambda model: raised(lambda: oxinb.Session(model, fallback=False).run()),
    "layer_errors": lambda model: oxinb.layer_errors(model).summary,
    "profile": lambda model: raised(oxinb.profile, model, "directml"),
    "pipeline": lambda model: oxinb.compare(oxinb.Pipeline({"only": model}), seconds=0).summary,
}


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", REPORTS)
def test_a_refusal_names_the_node_and_its_cure(name):
    text = REPORTS[name](reshaping(1))
    assert f"'view': {ALLOWZERO}" in text and "advise" in text and HINT not in text


@pytest.mark.directml
def test_a_known_fault_that_directml_reports_as_a_lack_of_memory_is_named():
    text = """g (float[N, 8, H, W] x) => (y) <int64[2] s = {-1, 8}> {
        p = GlobalAveragePool(x) [view] y = Reshape <allowzero = 1> (p, s) }"""
    session = oxinb.Session(parse(text, 18), fallback=False)
    message = raised(session.run, {"x": np.ones((1, 8, 4, 4), np.float32)})
    assert "8007000E" in message and f"'view': {ALLOWZERO}" in message and "smaller inputs" not in message


@pytest.mark.slow
@pytest.mark.directml
def test_the_command_says_it_too(tmp_path, capsys):
    onnx.save(reshaping(1), file := tmp_path / "model.onnx")
    main(["compare", str(file), "--seconds", "0"])
    assert ALLOWZERO in " ".join(capsys.readouterr().out.split())


@pytest.mark.directml
def test_the_twin_has_no_failure():
    run = oxinb.compare(reshaping(0), seconds=0)
    assert run.passed and not run.latency["cause"].any()


@pytest.mark.directml
def test_a_failure_that_place_does_not_foresee_points_to_isolate():
    model = parse("g (float[N] x, float[M] z) => (y) { y = Add(x, z) }")
    text = raised(oxinb.Session(model, fallback=False).run, {"x": np.ones(2, "f"), "z": np.ones(3, "f")})
    assert Remedy.ISOLATE.words() in text and "known fault" not in text


@pytest.mark.slow
@pytest.mark.directml
def test_a_node_that_nobody_runs_gets_directmls_reason():
    model = parse("g (double[3] x) => (y) { n = Neg(x) y = Cos(n) }")
    reason = oxinb.place(model, observe=False).nodes.query("op == 'Cos'")["detail"].item()
    assert reason in raised(oxinb.compare, model, seconds=0)


@pytest.mark.parametrize("function", [oxinb.compare, oxinb.profile, oxinb.layer_errors])
def test_other_shapes_are_suggested_only_where_they_can_help(no_directml, function):
    too_new = parse("g (float[N] x) => (float[N] y) { y = Relu(x) }", 26)
    no_kernel = parse("g (float[N] x) => (float[N] y) { y = Add(x, x) }", 6)
    odd_size = parse("g (float[N] x) => (y) <int64[1] s = {7919}> { y = Reshape(x, s) }")
    assert [HINT in raised(function, each) for each in (too_new, no_kernel, odd_size)] == [False, False, True]
