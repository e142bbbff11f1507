import json

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.cli import main
from oxinb.model.inputs.given import own_sets
from oxinb.model.model import graph_of
from tests.helpers import parse

ONE = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
TWO = "g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"
X = np.arange(3, dtype=np.float32)


def read(graph, given):
    sets = own_sets(graph_of(oxinb.load(parse(graph))), given)
    return [{name: value.tolist() for name, value in each.items()} for each in sets]


def data_set(folder, *arrays, names=("", "", "")):
    folder.mkdir()
    for number, array in enumerate(arrays):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, names[number]), folder / f"input_{number}.pb")
    return folder


def test_one_array_or_its_file_feeds_a_model_with_one_input(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert read(ONE, X) == read(ONE, tmp_path / "x.npy") == [{"x": [0, 1, 2]}]
    with pytest.raises(oxinb.OxinbError, match="'a' and 'b'"):
        read(TWO, X)


def test_npz_goes_by_name_or_by_order(tmp_path):
    np.savez(tmp_path / "named.npz", b=-X, a=X)
    np.savez_compressed(tmp_path / "plain.npz", X, -X)
    assert read(TWO, [tmp_path / "named.npz", str(tmp_path / "plain.npz")]) == [{"a": [0, 1, 2], "b": [0, -1, -2]}] * 2


def test_data_sets_are_read_singly_or_together(tmp_path):
    data_set(tmp_path / "test_data_set_10", X + 1, X, names=("b", "a"))
    first = data_set(tmp_path / "test_data_set_2", X, -X)
    assert read(TWO, tmp_path) == [*read(TWO, first), {"a": [0, 1, 2], "b": [1, 2, 3]}]


def test_bad_files_are_explained(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    np.savez(tmp_path / "objects.npz", x=np.array([{}], dtype=object))
    np.savez(tmp_path / "other.npz", z=X)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:50])
    (tmp_path / "text.npy").write_bytes(b"1, 2, 3")
    data_set(tmp_path / "two", X, X)
    (tmp_path / "empty").mkdir()
    causes = {
        **dict.fromkeys(("objects.npy", "objects.npz"), "pickled objects"),
        "other.npz": "no input 'z'",
        "cut.npz": "not a zip file",
        "text.npy": "numpy did not write it",
        "two": "the model has 1 input",
        "absent.npy": "No such file",
        "empty": "holds no inputs",
    }
    for name, words in causes.items():
        with pytest.raises(oxinb.OxinbError, match=words):
            read(ONE, tmp_path / name)


def test_the_command_takes_a_file(tmp_path, capsys):
    onnx.save(parse(ONE), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    options = ["--inputs", str(tmp_path / "x.npy"), "--provider=cpu", "--provider=cpu", "--seconds=0", "--json"]
    assert main(["compare", str(tmp_path / "m.onnx"), *options]) == 0
    assert '"yours"' in json.dumps(json.loads(capsys.readouterr().out))
