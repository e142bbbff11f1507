"""`layer_errors` of a changed copy, against its original."""

import pytest

import oxinb
from tests.helpers import parse

ORIGINAL = "g (float[N, 4] x) => (float[N, 4] y) { a = Abs(x) b = Sin(a) y = Exp(b) }"
HALVED = "g (float16[N, 4] fed) => (float16[N, 4] y) { a = Abs(fed) b = Sin(a) y = Exp(b) }"


@pytest.mark.parametrize("memory", [1, 400e6])
@pytest.mark.parametrize(
    ("changed", "op"),
    [(ORIGINAL, None), (HALVED, None), (ORIGINAL.replace("Sin", "Cos"), "Cos"), (HALVED.replace("Exp", "Neg"), "Neg")],
)
def test_the_node_where_the_files_part(changed, op, memory):
    layers = oxinb.layer_errors(parse(changed), ["cpu"], original=parse(ORIGINAL), memory=memory)
    assert (layers.first_bad and layers.table.set_index("name")["op"][layers.first_bad]) == op
    assert layers.with_tolerance(1e9).first_bad is None and layers.plot_errors()


def test_files_with_other_inputs_are_refused():
    two = parse("g (float[4] p, float[4] q) => (float[4] y) { y = Add(p, q) }")
    with pytest.raises(oxinb.OxinbError, match="different inputs"):
        oxinb.layer_errors(two, ["cpu"], original=parse(ORIGINAL))
