"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT

from kgrctl_stages.commands.demo import family_tree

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


def examples(page):
    """The page's kgrctl commands, each as words and with the output shown below it."""
    pattern = r"^(?:\$ |uv run )?kgrctl (.*)\n((?:(?!\$ |```|kgrctl |uv run ).*\n)*)"
    blocks = re.findall(r"^```\n(.*?^```)", (ROOT / page).read_text(), re.S | re.M)
    found = re.findall(pattern, "\n".join(blocks), re.M)
    return [(shlex.split(line, comments=True), shown) for line, shown in found]


@pytest.mark.parametrize("page", ["README.md", "docs/tuning.md"])
def test_the_examples_run_and_print_what_is_shown(cli, mirror, page):
    """Training is cut short, so only the first word of each line shown can be compared."""
    facts = [("head", "relation", "tail"), *family_tree(couples=4, generations=3)]
    Path("facts.csv").write_text("".join(",".join(fact) + "\n" for fact in facts))
    brief = {
        "eval": "--sample 9",
        "sweep": "--trials 1 --set epochs=0.02",
        "report": "--explained 5",
    }
    brief |= dict.fromkeys(["train-mokgr", "pretrain-gnn"], "--epochs 0.002 --validations 1")
    assert len(examples(page)) > 5
    for words, shown in examples(page):
        printed = cli.text(f"{words[0]} {brief.get(words[0], '')}", *words[1:])
        assert set(re.findall(r"^[a-z]+ ", shown, re.M)) <= set(
            re.findall(r"^[a-z]+ ", printed, re.M)
        )


def test_imports_run_from_the_stages_to_the_frame():
    for path in (ROOT / "kgrctl").rglob("*.py"):
        assert "kgrctl_stages" not in path.read_text(), path
    for path in (ROOT / "stages").rglob("*.py"):
        depth = len(path.relative_to(ROOT / "stages").parts)
        assert not re.search(rf"^\s*from (\.{{{depth},}}|kgrctl_stages)", path.read_text(), re.M), (
            path
        )
