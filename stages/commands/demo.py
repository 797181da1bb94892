"""`kgrctl demo`: prepare a generated family tree, train on it and evaluate, all offline."""

from __future__ import annotations

import random
from itertools import permutations, product
from typing import Any

from kgrctl import Workspace, run
from kgrctl.cli import Report
from kgrctl.cli.output import describe

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mokgr": ("train-mokgr", {"epochs": 1.5, "max_length": 3, "validations": 3})
}


def family_tree(
    couples: int = 24, generations: int = 4, seed: int = 0
) -> list[tuple[str, str, str]]:
    """Facts such as (woman-3, mother_of, man-71), among people who marry across families."""
    draw, facts = random.Random(seed), []
    people = [f"{sex}-{i}" for i, sex in enumerate(["woman", "man"] * couples)]
    parents: dict[str, tuple[str, ...]] = {}
    siblings: dict[str, list[str]] = {}

    def state(person: str, female: str, male: str, other: str) -> None:
        facts.append((person, f"{female if person.startswith('woman') else male}_of", other))

    count = len(people)
    for _ in range(generations - 1):
        people.sort(key=lambda _: draw.random())
        women, men = ([p for p in people if p.startswith(sex)] for sex in ("woman", "man"))
        people = []
        for couple in zip(women, men, strict=False):
            if couple[1] in siblings.get(couple[0], []):
                continue
            size = 2 + int(2 * draw.random())
            children = [
                f"{'woman' if draw.random() < 0.5 else 'man'}-{count + i}" for i in range(size)
            ]
            count, people = count + size, people + children
            for one, other in permutations(couple):
                state(one, "wife", "husband", other)
            for one, other in permutations(children, 2):
                state(one, "sister", "brother", other)
                siblings.setdefault(one, []).append(other)
            for parent, child in product(couple, children):
                parents[child] = couple
                state(parent, "mother", "father", child)
                for elder in parents.get(parent, ()):
                    state(elder, "grandmother", "grandfather", child)
                for relative in siblings.get(parent, []):
                    state(relative, "aunt", "uncle", child)
    return facts


def demo(workspace: Workspace) -> Report:
    """Prepare, train and evaluate on a generated family tree. Needs no network."""
    text = "".join("\t".join(fact) + "\n" for fact in family_tree())
    path = workspace.root / "demo-family.tsv"
    workspace.root.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    name = run("prep", source=path, workspace=workspace).name
    figures = {}
    for model, (stage, options) in MODELS.items():
        run(stage, data=name, workspace=workspace, **options)
        figures[model] = run("eval", data=name, model=model, workspace=workspace).json()
    table = describe(figures | {"counting baseline": figures[model]["baseline"]})
    return Report(
        figures, f"Held-out facts of {name}:\n{table}\n\nNext: kgrctl show {name}/{model}"
    )
