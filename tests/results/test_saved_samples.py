"""What a released oxinb saved must open in every later one. Each file has the JSON that it gave back then."""

import json

import pytest

import oxinb
from oxinb.results import archive
from oxinb.results.result import _KINDS
from scripts.make_saved_samples import FOLDER


def without_additions(now, then):
    """A later release may add a field, as it may add a column."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_additions(now[name], value) for name, value in then.items()}
    return now


def test_every_kind_has_a_file_of_the_current_version():
    assert [kind for kind in _KINDS if not (FOLDER / f"v{archive.VERSION}-{kind}.oxinb").exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.oxinb")), ids=lambda file: file.stem)
def test_a_released_file_opens_whole(file, tmp_path):
    result = oxinb.load_run(file)
    when_live = file.with_suffix(".json").read_text("utf-8")
    then, now = json.loads(when_live.replace('"recorded": false', '"recorded": true')), json.loads(result.to_json())
    assert then.keys() <= now.keys()
    tables = [name for name, value in then.items() if name in result._tables()]
    headlines = then.keys() - {*tables, "findings"}
    kept = {name: then[name] for name in headlines}
    assert tables and without_additions(now, kept) == kept
    assert len(now["findings"]) >= len(then["findings"])  # their wording may change
    for name in tables:
        assert len(now[name]) == len(then[name])
        assert all(old.items() <= new.items() for old, new in zip(then[name], now[name], strict=True))
    assert "recorded" in repr(result) and result._repr_html_()
    assert all(chart.stat().st_size for chart in result.save_charts(tmp_path, format="svg"))
