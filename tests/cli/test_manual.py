"""The manual's links lead somewhere, its pages can be told apart and found, and the tests that it names exist."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs" / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
TESTS = {name for path in ROOT.glob("tests/**/test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def headings(page):
    return re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings(page)}


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@each_page
def test_the_tests_that_a_page_names_exist(page):
    assert set(re.findall(r"\b(test_\w+)`", page.read_text())) <= TESTS


def test_no_two_pages_share_a_title():
    titles = Counter(headings(page)[0].lower() for page in PAGES)
    assert [title for title, count in titles.items() if count > 1] == []


def test_the_index_lists_every_page():
    assert {page.resolve() for page in MANUAL if page != INDEX} <= {target for target, _ in links(INDEX)}
