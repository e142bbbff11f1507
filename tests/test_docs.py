"""The docs against the code. With OXINB_REFRESH_DOCS=1 set, the manual's printed outputs are renewed."""

import ast
import doctest
import inspect
import os
import re

import pytest

import oxinb
from oxinb.advice.moves.registry import MOVES
from oxinb.rewrites.cpu_faults import CPU_FAULTS
from scripts import make_api_reference, make_fault_page

REFERENCE = make_api_reference.FILE.parent
DOCS, ROOT = REFERENCE.parents[:2]
MANUAL = sorted(DOCS.glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLE = re.compile(r"```python\n(?P<code>[^`]+)```\n\n```text\n(?P<shown>[^`]+)```\n")


def text(page):
    return page.read_text("utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", text(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def matches(shown, printed):
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def renewed(shown, printed):
    """What was printed, but with the page's `...` in lines that still match, and cut where the page cuts it."""
    old = shown.splitlines()
    kept = [line for line in old if line != "..."]
    new = [next((each for each in kept if matches(each, line)), line) for line in printed.splitlines()]
    return "\n".join([*new[: len(kept)], "..."] if old[-1] == "..." else new) + "\n"


def marked(page):
    return pytest.param(page, marks=[pytest.mark.directml] if "# needs DirectML" in text(page) else [], id=page.stem)


@pytest.mark.slow
@pytest.mark.parametrize("page", [marked(page) for page in MANUAL])
def test_a_page_opens_with_code_that_prints_what_it_shows(page, request, tmp_path, monkeypatch, capsys):
    if not request.node.get_closest_marker("directml"):
        request.getfixturevalue("no_directml")
    monkeypatch.chdir(tmp_path)
    assert EXAMPLE.match(text(page).partition("\n\n")[2])
    names = {}
    for example in EXAMPLE.finditer(text(page)):
        exec(example["code"], names)
        shown, printed = example["shown"], capsys.readouterr().out
        if os.environ.get("OXINB_REFRESH_DOCS"):
            shown = renewed(shown, printed)
            block = example.string[example.start() : example.start("shown")] + shown + "```\n"
            page.write_text(text(page).replace(example[0], block), "utf-8", newline="\n")
        assert matches(shown, printed), f"The page shows:\n{shown}\nThe code prints:\n{printed}"


def test_the_manual_is_short():
    pages = [page for page in DOCS.rglob("*.md") if REFERENCE not in page.parents]
    assert sum(len(text(page).split()) for page in pages) <= 7500


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_their_anchors_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((path, anchor))
    assert broken == []


def test_the_indexes_list_every_page():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in text(ROOT / "README.md")] == []
    index = text(REFERENCE / "README.md")
    assert [page.name for page in REFERENCE.glob("*.md") if f"({page.name})" not in index] == ["README.md"]


def test_calls_in_the_docs_fit_the_public_signatures():
    blocks = [block for page in PAGES for block in re.findall(r"(?s)```python\n(.*?)```", text(page))]
    calls = [node for block in blocks for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Call)]
    public = [call for call in calls if re.fullmatch(r"oxinb\.\w+", ast.unparse(call.func))]
    assert public
    for call in public:
        inspect.signature(getattr(oxinb, call.func.attr)).bind(*call.args, **{each.arg: 0 for each in call.keywords})


def test_every_fix_is_described():
    described = text(REFERENCE / "fixes.md") + make_fault_page.page()
    fixes = {move.name for move in MOVES} | {fault.rule.name for fault in CPU_FAULTS}
    assert {fix for fix in fixes if f"`{fix}`" not in described} == set()


def test_the_api_reference_is_current():
    assert text(make_api_reference.FILE) == make_api_reference.reference()


def test_the_page_of_faults_is_current():
    assert text(make_fault_page.FILE) == make_fault_page.page()
