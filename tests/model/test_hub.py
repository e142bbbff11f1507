"""hf:// addresses, against a server that these tests start on the loopback address."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, file_download

import oxinb
from oxinb.model.io import companions, hub
from tests.helpers import case


@pytest.fixture
def asked(tmp_path, monkeypatch):
    paths, data = [], case("conv_small").read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            if "offline" in paths:
                return
            self.send_response(403 if "refused" in self.path else 404 if "absent" in self.path else 200)
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": len(data)}.items():
                if not (name == "X-Repo-Commit" and "absent-on-a-mirror" in self.path):
                    self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            if self.path.startswith("/api/") and "offline" not in paths:
                self.send_response(200)
                self.end_headers()
                files = [{"rfilename": each} for each in ("onnx/model.onnx", "onnx/model_q4.onnx", "int4/m.onnx")]
                self.wfile.write(json.dumps({"id": "org/repo", "siblings": files}).encode())
                return
            self.do_HEAD()
            self.wfile.write(data)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in {**settings, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # in older versions
        monkeypatch.setattr(hub, "_offline_until", 0)
        yield paths
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("org/repo@refs/pr/3/onnx/m.onnx", "/org/repo/resolve/refs%2Fpr%2F3/onnx/m.onnx"),
        ("models/org/repo@a%2Fb/m.onnx", "/org/repo/resolve/a%2Fb/m.onnx"),
        ("org/repo/a@b/m.onnx", "/org/repo/resolve/main/a%40b/m.onnx"),
        ("datasets/org/repo@refs/convert/x/m.onnx", "/datasets/org/repo/resolve/refs%2Fconvert%2Fx/m.onnx"),
        ("spaces/org/repo/m.onnx", "/spaces/org/repo/resolve/main/m.onnx"),
    ],
)
def test_the_hubs_own_grammar(address, path, asked):
    assert oxinb.load(f"hf://{address}").name == "m.onnx" and path in asked


@pytest.mark.parametrize(("address", "file"), [("org/repo", "onnx/model.onnx"), ("org/repo/int4/", "int4/m.onnx")])
def test_of_a_repository_only_the_chosen_model_is_fetched_and_then_needs_no_network(address, file, asked):
    name = oxinb.load(f"hf://{address}").name
    assert set(asked) == {f"/org/repo/resolve/main/{file}"}
    asked[:] = ["offline"]
    assert oxinb.load(f"hf://{address}").name == name == file.partition("/")[2]


def test_a_refusal_is_not_called_a_bad_connection(asked):
    with pytest.raises(oxinb.OxinbError, match="403") as raised:
        oxinb.load("hf://org/refused/m.onnx")
    assert "connection" not in str(raised.value)


@pytest.mark.parametrize("address", ["org", "spaces/org", "buckets/org/b/m.onnx"])
def test_an_address_without_a_repository_asks_nobody(address, asked):
    with pytest.raises(oxinb.OxinbError, match="names no repository"):
        oxinb.load(f"hf://{address}")
    assert not asked


def test_without_a_network_the_cache_answers_and_nothing_is_tried_twice(asked):
    graph = oxinb.load("hf://org/repo/onnx/m.onnx")._graph
    cached = companions.companion(graph, "tokenizer.json")
    assert cached.is_file() and companions.companion(graph, "absent.json") is None
    asked[:] = ["offline"]
    assert companions.companion(graph, "tokenizer.json") == cached and asked == ["offline"]
    assert not any(companions.companion(graph, name) for name in ("absent.json", "never.json", "asked.json"))
    assert len(asked) == 2


def test_a_mirror_is_asked_for_an_absent_file_only_the_first_time(asked):
    graph = oxinb.load("hf://org/repo/onnx/m.onnx")._graph
    assert companions.companion(graph, "absent-on-a-mirror.json") is None
    asked.clear()
    assert companions.companion(graph, "absent-on-a-mirror.json") is None and not asked
