"""The layouts that huggingface_hub gives its cache."""

import contextlib

import numpy as np
import onnx
import pytest

import oxinb
from tests.helpers import parse

WEIGHTS = np.random.default_rng(0).standard_normal((40, 40), np.float32)


def move_behind_a_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    with contextlib.suppress(OSError):
        file.symlink_to(target)
    if not file.is_symlink():
        pytest.skip("This system makes no links.")


def cached(cache, linked=(), shared=()):
    """A snapshot. Where links are allowed its files link to the repository's blobs, and large ones on to the store."""
    repository = cache / "models--org--repo"
    folder = repository / "snapshots" / ("0" * 40) / "onnx"
    folder.mkdir(parents=True)
    proto = parse("g (float[1, 40] x) => (float[1, 40] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="model.data")
    for name, digit in (("model.onnx", "a"), ("model.data", "b")):
        blob = repository / "blobs" / (digit * 40)
        if name in linked:
            move_behind_a_link(folder / name, blob)
        if name in shared:
            move_behind_a_link(blob, cache / "blobs" / (digit * 2) / (digit * 64))
    return folder / "model.onnx"


BOTH = ("model.onnx", "model.data")


@pytest.mark.parametrize("provider", ["cpu", pytest.param("directml", marks=pytest.mark.directml)])
@pytest.mark.parametrize(
    ("linked", "shared"),
    [((), ()), (BOTH, ()), (BOTH, BOTH), (BOTH, BOTH[:1]), (BOTH, BOTH[1:])],
    ids=["plain files", "links", "both shared", "model shared", "weights shared"],
)
def test_external_weights_are_found(linked, shared, provider, tmp_path):
    result = oxinb.Session(cached(tmp_path, linked, shared), provider, fallback=False).run({"x": np.ones((1, 40))})
    np.testing.assert_allclose(result["y"][0], WEIGHTS.sum(0), atol=1e-3)


def test_a_blob_may_not_lead_out_of_the_store(tmp_path):
    model = cached(tmp_path, BOTH, BOTH)
    move_behind_a_link(model.with_name("model.data").resolve(), tmp_path / "token")
    with pytest.raises(oxinb.OxinbError, match="outside"):
        oxinb.load(model)
