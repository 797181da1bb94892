"""Mined rules and their evidence, against plain Python."""

import polars as pl
import pytest
import torch
from support import dataset_of, random_dataset

from kgrctl.kernels import View
from kgrctl.ranking import rank
from kgrctl.rules import evidence, mining
from kgrctl.rules.baseline import RuleScorer
from kgrctl.rules.mining import Rules
from kgrctl.rules.paths import ground

SEEDS = range(4)


def sparse(seed):
    """No step of a walk in it has more edges than it may follow."""
    return random_dataset(entities=14, relations=2, sizes=(50, 5, 5), seed=seed)


def ends(edges, subject, body):
    paths = [[subject]]
    for relation in body:
        paths = [
            [*path, y]
            for path in paths
            for x, r, y in edges
            if (x, r) == (path[-1], relation) and y not in path
        ]
    return {path[-1] for path in paths}


def less(dataset, triple):
    rest = dataset.without(torch.tensor(triple))
    return set(map(tuple, rest.directed(rest.train).tolist()))


def listed(rules):
    heads = torch.repeat_interleave(rules.ptr.diff()).tolist()
    return [
        (head, [r for r in body if r >= 0])
        for head, body in zip(heads, rules.body.tolist(), strict=True)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rule_is_tried_on_each_triple_with_that_triple_hidden(seed):
    dataset = sparse(seed)
    rules, triples = Rules.of(dataset), dataset.directed(dataset.train).tolist()
    graphs = {tuple(triple): less(dataset, triple) for triple in triples}
    assert {len(body) for _, body in listed(rules)} == {1, 2, 3}
    for (head, body), tallies in list(zip(listed(rules), rules.tallies.tolist(), strict=True))[::5]:
        fired = suggested = right = 0
        for (s, r, t), edges in graphs.items():
            new = {y for y in ends(edges, s, body) if (s, r, y) not in edges} if r == head else ()
            fired, suggested, right = fired + bool(new), suggested + len(new), right + (t in new)
        assert tallies[: mining.CHANCE] == [fired, suggested, right]


def test_a_planted_rule_is_first_in_the_table_and_answers_what_was_held_out():
    parents = [[i, 0, i // 2] for i in range(2, 400)]
    grandparents = [[i, 1, i // 4] for i in range(4, 400)]
    dataset = dataset_of(parents + grandparents[30:], grandparents[:30])
    table = Rules.of(dataset).table(pl.Series(["parent", "grandparent"]))
    best = table.filter(head="grandparent").row(0, named=True)
    assert best["body"] == ["parent", "parent"]
    assert best["confidence"] > 0.95
    assert best["positives"] == best["support"]
    assert rank(RuleScorer(dataset), dataset.valid, dataset.known_answers).metrics()["mrr"] == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hidden_edge_leaves_no_trace_in_the_evidence(seed):
    """The graph is dense enough for walks to be thinned."""
    dataset = random_dataset(entities=70, relations=2, sizes=(5000, 5, 5), seed=seed)
    rules, triples = Rules.of(dataset), dataset.directed(dataset.train)[::900]
    hidden = View.without(dataset.graph, triples).hidden
    found = evidence.gather(dataset.graph, rules, triples[:, :2], hidden, 20)
    for row, triple in enumerate(triples):
        graph = dataset.without(triple).graph
        alone = evidence.gather(graph, rules, triple[None, :2], View.whole(graph, 1).hidden, 20)
        assert all(torch.equal(a[row], b[0]) for a, b in zip(found, alone, strict=True))
    assert (found.entity != triples[:, :1]).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_each_rule_that_suggests_an_answer_gives_a_path_of_stored_facts(seed):
    dataset = sparse(seed)
    rules = Rules.of(dataset)
    for s, r, t in dataset.directed(dataset.train)[::7].tolist():
        edges, view = (
            less(dataset, [s, r, t]),
            View.without(dataset.graph, torch.tensor([[s, r, t]])),
        )
        found = dict(ground(dataset.graph, rules, (s, r, t), view.hidden))
        every = dict(enumerate(listed(rules)))
        assert set(found) == {i for i, (h, b) in every.items() if h == r and t in ends(edges, s, b)}
        for rule, steps in found.items():
            assert set(steps) <= edges
            assert [step[1] for step in steps] == every[rule][1]
            assert [s, *(step[2] for step in steps)] == [*(step[0] for step in steps), t]
            assert len({s, *(step[2] for step in steps)}) == len(steps) + 1


def test_analogies_suggest_what_alike_subjects_have():
    """All who were born in town 20 speak language 30. No rule without constants says which."""
    born = [[person, 0, 20 + person % 2] for person in range(20)]
    speak = [[person, 1, 30 + person % 2] for person in range(1, 20)]
    graph = dataset_of(born + speak).graph
    given = (
        Rules.mine(graph, torch.tensor([0])),
        torch.tensor([[0, 1]]),
        View.whole(graph, 1).hidden,
    )
    found = evidence.gather(graph, *given, 3)
    assert found.entity.tolist() == [[30, -1, -1]]
    assert found.signs[0, 0, evidence.SUBJECTS] == pytest.approx(9 / (9 + mining.UNSEEN))


def test_rules_score_chance_on_a_random_graph():
    dataset = random_dataset(entities=300, sizes=(3000, 500, 5))
    ranks = rank(RuleScorer(dataset), dataset.directed(dataset.valid), dataset.known_answers)
    assert ranks.metrics()["mrr"] == pytest.approx(
        sum(1 / k for k in range(1, 301)) / 300, abs=0.008
    )


def test_held_out_triples_are_never_counted():
    dataset = sparse(0)
    other = dataset_of(dataset.train, dataset.test, entities=14).with_every_fact()
    assert torch.equal(Rules.of(dataset).tallies, Rules.of(other).tallies)
