import dataclasses
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import oxinb
from oxinb.results import archive
from tests.helpers import awkwardly_named, case


def assert_same(saved, loaded):
    if isinstance(saved, pd.DataFrame):
        pd.testing.assert_frame_equal(saved, loaded, check_column_type=False, check_index_type=False)
    elif isinstance(saved, np.ndarray):
        np.testing.assert_array_equal(saved, loaded)
    elif dataclasses.is_dataclass(saved):
        for field in archive._saved_fields(saved):
            if field.name != "recorded":
                assert_same(getattr(saved, field.name), getattr(loaded, field.name))
    else:
        assert saved == loaded


@pytest.mark.parametrize(
    "model",
    [awkwardly_named(), "sample:float16_overflow", case("matmul_rank5")],
    ids=["names", "inf", "refused"],
)
def test_a_run_comes_back_whole_and_marked_as_recorded(model, tmp_path):
    run = oxinb.compare(model, seconds=0.2)
    run.save(tmp_path / "run.oxinb")
    loaded = oxinb.load_run(tmp_path / "run.oxinb")
    assert_same(run, loaded)
    assert (loaded.summary, loaded.winner) == (run.summary, run.winner)
    assert "recorded" in repr(loaded) and "live" in repr(run)
    assert loaded.with_tolerance(0).errors.equals(run.with_tolerance(0).errors)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    run = oxinb.compare("sample:cnn", ["cpu"], seconds=0)
    run.save(tmp_path / "run.oxinb")
    with pytest.raises(TypeError):
        dataclasses.replace(run, model=object()).save(tmp_path / "run.oxinb")
    assert oxinb.load_run(tmp_path / "run.oxinb").model == "cnn.onnx"
    assert [file.name for file in tmp_path.iterdir()] == ["run.oxinb"]


def test_other_files_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.oxinb", "w") as file:
        file.writestr("manifest.json", json.dumps({"version": 99, "kind": "comparison"}))
    for path, words in (
        (tmp_path / "new.oxinb", "Upgrade"),
        (case("conv_small"), "not a result"),
        ("nope", "Cannot open"),
    ):
        with pytest.raises(oxinb.OxinbError, match=words):
            oxinb.load_run(path)
