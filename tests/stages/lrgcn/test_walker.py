import networkx as nx
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import dataset_of, random_dataset

from kgrctl.runtime import Runtime
from kgrctl_stages.lrgcn.config import WalkerConfig
from kgrctl_stages.lrgcn.walker.actions import Actions, pagerank
from kgrctl_stages.lrgcn.walker.mined import Mined
from kgrctl_stages.lrgcn.walker.paths import Paths, Rules, RuleWeights
from kgrctl_stages.lrgcn.walker.policy import Policy, Queries
from kgrctl_stages.lrgcn.walker.search import beam_search, roll_out
from kgrctl_stages.lrgcn.walker.task import UNREACHED, WalkerScorer, WalkerTask

# 0 -r0-> 1 -r1-> 2 implies 0 -r2-> 2. Entity 3 is another answer, and 4 hangs on by one edge.
TOY = dataset_of([[0, 0, 1], [1, 1, 2], [0, 2, 2], [0, 2, 3], [2, 0, 4]], [[1, 0, 3]])


def task_on(dataset=TOY, shaper=None, **options):
    torch.manual_seed(0)
    plain = {"width": 16, "dropout": 0.0, "embedding_dropout": 0.0, "precision": "float32"}
    return WalkerTask(WalkerConfig(**plain | options), dataset, Runtime.choose(0), shaper)


def queries(*triple):
    return Queries(*torch.tensor([triple]).T)


def test_pagerank_matches_networkx():
    graph = nx.gnm_random_graph(30, 90, seed=1).to_directed()
    found = pagerank(*torch.tensor(list(graph.edges)).T, 30)
    expected = nx.pagerank(graph, tol=1e-10)
    assert (found / found.sum()).tolist() == pytest.approx(
        [expected[i] for i in range(30)], abs=1e-5
    )


def test_the_bandwidth_keeps_staying_and_the_best_destinations():
    graph = dataset_of([[0, 0, 1], [0, 0, 2], [0, 0, 3], [2, 0, 4], [2, 0, 5], [3, 0, 6]]).graph
    actions = Actions(graph, bandwidth=2)
    assert actions.target[: actions.lists.ptr[1]].tolist() == [0, 2, 3]
    assert actions.relation[0] == graph.loop


def test_the_memory_is_torchs_lstm():
    policy, reference = task_on(lstm_layers=2).model, torch.nn.LSTM(32, 16, 2)
    for i, (read, recall) in enumerate(zip(policy.read, policy.recall, strict=True)):
        for name, value in {
            "weight_ih": read.weight,
            "weight_hh": recall.weight,
            "bias_ih": read.bias,
        }.items():
            enter, keep, show, fresh = value.data.chunk(4)
            getattr(reference, f"{name}_l{i}").data = torch.cat([enter, keep, fresh, show])
        getattr(reference, f"bias_hh_l{i}").data.zero_()
    inputs, memory = torch.randn(3, 5, 16), torch.randn(5, 2, 2, 16)
    _, state = reference(torch.cat([*inputs[:2]], 1)[None], tuple(memory.permute(2, 1, 0, 3)))
    _, *found = policy.think(*inputs, *memory.flatten(1, 2).unbind(1), remember=True)
    torch.testing.assert_close(torch.stack(found), torch.stack(state, 1).flatten(0, 1))
    from_zeros = policy.think(*inputs, *torch.zeros(4, 5, 16), remember=False)
    torch.testing.assert_close(policy.think(*inputs, remember=False), from_zeros)


@pytest.mark.parametrize(
    ("triple", "steps", "ends"),
    [
        ((0, 2, 2), 1, {0, 1}),
        ((0, 2, 2), 2, {0, 1, 2}),
        ((2, 5, 0), 1, {1, 2, 4}),
        ((4, 3, 2), 3, {4}),
    ],
)
def test_a_training_query_cannot_use_its_edge_or_end_at_another_answer(triple, steps, ends):
    policy = task_on(steps=steps, rollouts=300).model
    assert set(roll_out(policy.train(), queries(*triple)).end[0].tolist()) == ends
    assert set(beam_search(policy.eval(), queries(*triple), 99).end.tolist()) == ends


def test_a_walk_with_no_legal_action_is_harmless():
    task = task_on(dataset_of([[0, 0, 0], [0, 0, 1]], [[1, 0, 1]]), steps=1)
    assert not roll_out(task.model, queries(0, 0, 1)).finished.any()
    task.loss(torch.arange(4)).backward()
    gradients = [p.grad.flatten() for p in task.model.parameters() if p.grad is not None]
    assert torch.cat(gradients).isfinite().all()


@pytest.mark.parametrize("action_dropout", [0.0, 1.0])
def test_sampling_follows_the_policy_or_is_uniform_when_all_is_dropped(action_dropout):
    policy = task_on(steps=1, rollouts=20_000, action_dropout=action_dropout).model
    policy.entities.data *= 20
    paths, walked = (
        beam_search(policy.eval(), queries(0, 1), 99),
        roll_out(policy.train(), queries(0, 1)),
    )
    p = torch.zeros(4).index_put((paths.end,), paths.log_p.exp())
    assert p.max() > 0.4
    expected = torch.full((4,), 0.25) if action_dropout else p
    torch.testing.assert_close(
        walked.end[0].bincount(minlength=4) / 20_000, expected, atol=0.015, rtol=0
    )
    torch.testing.assert_close(walked.log_p[0], p.log()[walked.end[0]])  # never the dropped odds
    assert walked.entropy[0, 0].item() == pytest.approx(-(p * p.log()).sum().item(), abs=1e-5)


def test_a_wide_beam_holds_every_walk_and_a_narrow_one_its_width():
    dataset = random_dataset(entities=10, sizes=(20, 3, 3))
    policy, asked = task_on(dataset).model.eval(), Queries(*dataset.test.T[:2])
    every = beam_search(policy, asked, 10_000)
    torch.testing.assert_close(
        torch.zeros(3).index_add(0, every.query, every.log_p.exp()), torch.ones(3)
    )
    assert beam_search(policy, asked, 4).query.tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_scores_do_not_depend_on_batch_mates(precision):
    dataset = random_dataset()
    scorer, (subject, relation, _) = task_on(dataset, precision=precision).scorer(), dataset.test.T
    alone = [scorer(subject[i : i + 1], relation[i : i + 1]) for i in range(30)]
    torch.testing.assert_close(scorer(subject, relation), torch.cat(alone), atol=2e-6, rtol=0)


def test_shaping_rewards_wrong_ends_with_the_predictors_probability():
    def shaper(subject, _):
        return torch.zeros(len(subject), 5)

    options = {"steps": 1, "entropy": 0.0}  # in one step, the answer is out of reach
    assert task_on(**options).loss(torch.tensor([2])) == 0
    loss = task_on(shaper=shaper, **options).loss(torch.tensor([2]))
    walked = roll_out(task_on(**options).model, queries(0, 2, 2))
    torch.testing.assert_close(loss, -(walked.log_p / 5).mean())


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=5))
def test_a_path_is_its_walk_without_loops(walk):
    paths, entities, relations = Paths.start(torch.tensor([0]), len(walk)), [0], []
    for relation, target in walk:
        paths = paths.extend(torch.tensor([relation]), torch.tensor([target]), torch.zeros(1))
        entities, relations = [*entities, target], [*relations, relation]
        entities, relations = (
            entities[: entities.index(target) + 1],
            relations[: entities.index(target)],
        )
    unused = [-1] * (len(walk) - len(relations))
    assert (paths.entities.tolist(), paths.relations.tolist()) == (
        [entities + unused],
        [relations + unused],
    )


def test_duplicates_merge_at_their_largest_probability():
    entities, relations = [[0, 1], [0, -1], [0, 1], [0, 1]], [[2], [-1], [2], [3]]
    paths = Paths(*map(torch.tensor, ([0] * 4, entities, relations, [-3.0, 0, -1, -2]))).distinct()
    assert (paths.relations.tolist(), paths.log_p.tolist()) == ([[2], [3]], [-1, -2])


def test_mined_rules_are_counted_named_and_weighted():
    mined = Mined.mine(task_on(steps=2, paths=99, rule_prior=0.5).model)
    table = mined.rules.table(mined.rules.precision, pl.Series(["a", "b", "c"]))
    rules = {(head, *body): rest for head, body, *rest in table.rows()}
    # Asked for 2, the path a, b is right. Asked for 3, it ends at another answer, which is closed.
    assert rules["c", "a", "b"] == pytest.approx([2 / 3, 1, 1])
    assert rules["c", "a"] == pytest.approx([1 / 4, 2, 0])
    assert rules["c^-1", "b^-1", "a^-1"] == pytest.approx([2 / 3, 1, 1])
    asked = TOY.directed(TOY.train)[mined.paths.query, 1]
    torch.testing.assert_close(
        RuleWeights(mined.rules, 6)(asked, mined.paths), mined.rules.precision[mined.rule]
    )


def test_an_entity_scores_its_best_path_times_its_rules_weight():
    policy, asked = task_on(steps=1).model, (torch.tensor([0]), torch.tensor([1]))
    rules = Rules(*map(torch.tensor, ([1, 2], [[0], [2]], [8, 8], [7, 2], 0.5)))
    plain, weighted = (WalkerScorer(policy, given)(*asked)[0] for given in (None, rules))
    assert plain[[0, 4]].tolist() == weighted[[0, 4]].tolist() == [UNREACHED] * 2
    assert (weighted - plain)[1:4].exp().tolist() == pytest.approx([0.8, 0.5, 0.5])


def test_mining_stops_at_its_deadline_with_the_paths_found_so_far():
    dataset = random_dataset(entities=60, sizes=(600, 9, 9))
    policy = Policy(WalkerConfig(width=8, paths=2), dataset, Runtime.choose(0).kernels)
    whole, cut = Mined.mine(policy).paths, Mined.mine(policy, deadline=0).paths
    assert 400 < len(cut.query.unique()) <= 512 < len(whole.query.unique())
    assert torch.equal(cut.end, whole.end[torch.isin(whole.query, cut.query)])
