from pathlib import Path

import onnx
import pytest

import oxinb
from oxinb.graph import serialising
from oxinb.graph.serialising import serialised
from oxinb.model.model import graph_of
from oxinb.runtime import host
from oxinb.runtime.worker.store import Store

CASES = sorted(Path(__file__).parents[1].glob("cases/*.onnx"))


def test_the_pieces_are_the_bytes_that_protobuf_writes():
    models = list(map(onnx.load, CASES))
    assert models and [serialised(model) for model in models] == [model.SerializeToString() for model in models]


@pytest.mark.parametrize(
    "extra",
    [
        b"\xf8\x3e\x01",
        b"\x3a\x03\xf8\x3e\x01",
        b"\x32\x02\xff\xfe",
        b"\x32\x02\xc3\xa9",
        b"\x28" + b"\xff" * 9 + b"\x01",
    ],
    ids=["unknown field", "unknown field of the graph", "not UTF-8", "not ASCII", "negative version"],
)
def test_unusual_fields_are_kept(extra):
    model = onnx.ModelProto.FromString(CASES[0].read_bytes() + extra)
    assert serialised(model) == model.SerializeToString()


def test_a_model_too_large_for_a_file_is_refused_and_the_old_file_stays(tmp_path, monkeypatch):
    model = oxinb.load("sample:cnn")
    model.save(file := tmp_path / "model.onnx")
    before = file.read_bytes()
    monkeypatch.setattr(serialising, "MOST_FILE_BYTES", len(before) - 1)
    with pytest.raises(oxinb.OxinbError, match="external data"):
        model.save(file)
    assert file.read_bytes() == before


def test_a_worker_gets_a_model_of_many_chunks_whole(monkeypatch):
    monkeypatch.setattr(host, "_CHUNK_BYTES", 100)
    proto = oxinb.load("sample:cnn").to_proto()
    proto.doc_string = "new to the worker"
    graph, worker = graph_of(oxinb.load(proto)), host.local_host()
    key = worker.upload(graph)["model"]
    assert Path(worker.facts["folder"], key, "model.onnx").read_bytes() == graph.proto.SerializeToString()


@pytest.mark.parametrize(("megabytes", "is_kept"), [(1, False), (8, True)])
def test_a_worker_keeps_a_large_model_while_its_pieces_arrive(megabytes, is_kept):
    store = Store()
    store.put("whole", "model.onnx", 0, bytes(megabytes * 2**20), last=True)
    for piece in range(20):
        store.put(str(piece), "model.onnx", 0, b"piece", last=True)
    assert (store.folder / "whole").exists() == is_kept
    for piece in range(20, 60):
        store.put(str(piece), "model.onnx", 0, b"piece", last=True)
    assert sorted(folder.name for folder in store.folder.iterdir()) == list(map(str, range(48, 60)))
    store.discard()
