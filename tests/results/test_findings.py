import oxinb
from oxinb.cli import main
from oxinb.remedies import Audience, Remedy
from oxinb.results.findings import Finding, Kind, ordered
from tests.helpers import parse

DYNAMIC = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"


def test_one_rule_orders_findings_and_keeps_ties_in_place():
    kinds = [Kind.NOTE, Kind.HAZARD, Kind.SPEED, Kind.CAVEAT, Kind.NOT_TESTED]
    found = ordered([*(Finding(kind, "A sentence.") for kind in kinds), Finding(Kind.NOT_TESTED, "")])
    assert [each.kind for each in found] == [Kind.NOT_TESTED, Kind.SPEED, Kind.CAVEAT, Kind.HAZARD, Kind.NOTE]


def test_each_audience_gets_the_remedy_in_its_own_terms(tmp_path, capsys, no_directml):
    assert all(len({remedy.words(each) for each in Audience}) == len(Audience) for remedy in Remedy)
    oxinb.load(parse(DYNAMIC)).save(file := tmp_path / "model.onnx")
    assert Remedy.SET_SHAPES.words() in oxinb.place(file).summary
    assert main(["place", str(file)]) == 0 and Remedy.SET_SHAPES.words(Audience.COMMAND) in capsys.readouterr().out
    assert main(["compare", str(file), "--shape", f"N={2**31 - 1}"]) == 2  # an error's too
    assert Remedy.SMALLER_SHAPES.words(Audience.COMMAND) in capsys.readouterr().err
    (explorer := oxinb.explore(file))._redraw()  # the first paint has no body
    assert Remedy.SET_SHAPES.words(Audience.WIDGET) in explorer._body.html
