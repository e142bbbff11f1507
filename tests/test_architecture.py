"""The rules of docs/reference/architecture.md that the import linter cannot see."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import oxinb

ROOT = Path(oxinb.__file__).parent
SOURCES = {file.relative_to(ROOT).as_posix(): file.read_text("utf-8") for file in ROOT.rglob("*.py")}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_only_the_model_package_touches_a_models_graph():
    def reaches_in(node):
        return isinstance(node, ast.Attribute) and node.attr == "_graph" and ast.unparse(node.value) != "self"

    reaching = {name for name, text in SOURCES.items() if any(map(reaches_in, ast.walk(ast.parse(text))))}
    assert {name for name in reaching if not name.startswith("builder/")} == {"model/model.py"}


def test_views_are_reached_from_below_through_one_door():
    above = ("views/", "widgets/", "cli/", "__init__.py")
    assert {name for name in files_with(r"oxinb\.views") if not name.startswith(above)} == {"lazy_views.py"}


def test_rows_become_dicts_only_on_their_way_to_json():
    assert files_with(r'to_dict\("(records|index)"\)') == {"results/archive.py"}


@pytest.mark.slow
def test_importing_oxinb_loads_no_drawing_or_widget_library():
    code = "import oxinb, sys; assert not {'matplotlib', 'ipywidgets'} & set(sys.modules); print(oxinb.Explorer)"
    assert "Explorer" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def test_every_member_of_the_builder_has_a_docstring():
    members = {name: each for name, each in inspect.getmembers(oxinb.Graph) if not name.startswith("_")}
    assert len(members) > 40 and [name for name, each in members.items() if not each.__doc__] == []
