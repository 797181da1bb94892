"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_demo_learns_the_family_and_the_python_example_uses_it(cli, monkeypatch):
    figures = cli("demo")["mokgr"]
    assert figures["mrr"] > 0.9 > 0.1 > figures["baseline"]["mrr"]
    monkeypatch.setenv("KGRCTL_HOME", str(cli.workspace))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/predict.md").read_text(), re.S)
    exec(example, found := {})
    assert [len(found[name]) for name in ("answers", "many", "judged", "likely")] == [5, 20, 1, 20]
