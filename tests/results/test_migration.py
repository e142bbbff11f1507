"""What older files hold, but those in tests/saved/ happen not to."""

import json
import zipfile

import pytest

import oxinb
from oxinb.results.findings import Kind
from scripts.make_saved_samples import FOLDER
from tests.findings import kinds, said


def opened_with(name, folder, **changes):
    """A released file, with these entries in its manifest."""
    with zipfile.ZipFile(FOLDER / f"{name}.oxinb") as old, zipfile.ZipFile(folder / "old.oxinb", "w") as new:
        for entry in old.namelist():
            data = old.read(entry)
            new.writestr(entry, json.dumps(json.loads(data) | changes) if entry == "manifest.json" else data)
    return oxinb.load_run(folder / "old.oxinb")


@pytest.mark.parametrize(
    ("name", "changes", "tolerance"),
    [
        ("v1-comparison", {"precision": "quantised"}, 0.1),
        ("v2-comparison", {"least": 0.05}, 0.05),
        ("v2-comparison", {}, 1e-3),
    ],
)
def test_a_comparison_is_judged_again_by_the_tolerance_of_its_time(name, changes, tolerance, tmp_path):
    assert opened_with(name, tmp_path, **changes).with_tolerance(None).errors["tolerance"][0] == tolerance


@pytest.mark.parametrize("kind", ["comparison", "layer_errors"])
def test_the_warning_of_an_older_measure_outlasts_another_save(kind, tmp_path):
    oxinb.load_run(FOLDER / f"v1-{kind}.oxinb").save(tmp_path / "again.oxinb")
    assert "older oxinb" in said(oxinb.load_run(tmp_path / "again.oxinb"), Kind.CAVEAT)
    assert "older oxinb" not in oxinb.load_run(FOLDER / f"v2-{kind}.oxinb").summary


@pytest.mark.parametrize("file", sorted(FOLDER.glob("v[12]-*.oxinb")), ids=lambda file: file.stem)
def test_an_old_table_has_the_columns_that_were_added_since(file):
    old, new = (oxinb.load_run(each)._tables() for each in (file, FOLDER / f"v3{file.name[2:]}"))
    names = old.keys() & new.keys() - {"differences"}  # whose columns are the runs
    assert [(name, column) for name in names for column in new[name] if column not in old[name]] == []


def test_an_old_placement_without_a_session_says_so_first(tmp_path):
    notes = ["The nodes were placed, but no session could be created. DirectML refused it."]
    assert kinds(opened_with("v1-placement", tmp_path, notes=notes))[0] is Kind.FAILURE
