import re

import pytest

from scripts import make_api_reference, make_fault_page

DOCS = make_api_reference.FILE.parents[1]
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def test_the_api_reference_is_current():
    assert make_api_reference.FILE.read_text("utf-8") == make_api_reference.reference()


def test_the_page_of_faults_is_current():
    assert make_fault_page.FILE.read_text("utf-8") == make_fault_page.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
