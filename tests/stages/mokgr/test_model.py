"""MoKGR's mechanisms, on graphs small enough to work out by hand."""

import math
from dataclasses import replace

import pytest
import torch
from support import PAPER_MODEL, dataset_of, random_dataset

from kgrctl import kernels
from kgrctl.kernels import Kernels, Messages, Nodes, View
from kgrctl.runtime import Runtime
from kgrctl.scoring import with_background
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.kernels import NodeKernels
from kgrctl_stages.mokgr.task import MokgrTask

PAPER = PAPER_MODEL | {"binary_gate": False, "max_length": 4, "top_lengths": 2}
TIGHT = {"budget_start": 2, "budget_peak": 2, "budget_end": 2}
CHAIN = dataset_of([[i, 0, i + 1] for i in range(6)], [[0, 0, 1]])
# Entity 0 reaches leaves 1 to 6 by relations 0 to 5.
STAR = dataset_of([[0, r, r + 1] for r in range(6)], [[0, 0, 1]])
QUERY = torch.tensor([0]), torch.tensor([0])


def task_on(dataset, backend="torch", gpus=0, **options):
    torch.manual_seed(0)
    return MokgrTask(MokgrConfig(**{"width": 16} | options), dataset, Runtime.choose(gpus, backend))


def prefer(gate, scores):
    """Fix a gate's scores, whatever the query."""
    with torch.no_grad():
        gate.context[2].weight.zero_()
        gate.context[2].bias.copy_(torch.eye(16)[0])
        gate.experts.weight[:, 0] = torch.tensor(scores)


def reached(task):
    return task.scorer()(*QUERY)[0].nonzero().flatten().tolist()


class Watched(Kernels, NodeKernels):
    """Records what each layer reads off the nodes that it is given."""

    def __init__(self):
        self.read, self.attention = [], []

    def summarise(self, nodes, *args, **kwargs):
        self.read.append((nodes, super().summarise(nodes, *args, **kwargs)))
        return self.read[-1][1]

    def propagate(self, *args):
        self.attention.append(super().propagate(*args))
        return self.attention[-1]


@pytest.mark.parametrize(("how", "expected"), [("sum", 8.0), ("mean", 4.0), ("max", 6.0)])
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_messages_by_hand(backend, how, expected):
    # Entity 0 sends .5 * (1 * 1 + 3) = 2 and entity 1 sends .75 * (2 * 2 + 4) = 6.
    graph = dataset_of([[0, 0, 2], [1, 1, 2]]).graph
    by_relation = torch.tensor([[1.0, 2, 0, 0, 0], [3, 4, 0, 0, 0]])[:, :, None].repeat(1, 1, 16)
    keys = torch.tensor([[-5.0], [math.log(3) - 1]]) * torch.eye(5)[0]
    states, context = torch.tensor([[1.0], [2.0]]).repeat(1, 16), torch.ones(1, 5, 5)
    sent = Messages(states, keys, context, torch.eye(5)[0], *by_relation)
    sources, target = (
        Nodes(torch.tensor([0, 1]), torch.tensor([0, 2])),
        Nodes.one_each(torch.tensor([2])),
    )
    chosen = kernels.load(backend, torch.device("cpu"))
    aggregate, strongest = chosen.propagate(View.whole(graph, 1), sources, target, sent, how)
    assert (aggregate[0, 0].item(), strongest.item()) == pytest.approx((expected, 0.75))


def test_the_paper_layer_follows_its_equations_edge_by_edge():
    task = task_on(
        CHAIN, **PAPER | {"max_length": 2, "length_experts": False, "activation": "tanh"}
    )
    model, states = task.model.requires_grad_(False), {0: torch.zeros(16)}
    edges = torch.stack(CHAIN.graph.edges(torch.arange(7)), 1).tolist()
    w, b = model.cell.matrices, model.cell.vectors
    for layer in model.layers:
        sums = {}
        for x, r, y in edges:
            if x in states:
                inner = layer.key @ states[x] + layer.edge_key(layer.relations.shift[r])
                alpha = (
                    layer.attention @ (inner + layer.query_key(layer.relations.shift[0])).relu()
                ).sigmoid()
                sums[y] = sums.get(y, 0) + alpha * (states[x] + layer.relations.shift[r])
        for y, total in sums.items():
            u, h = (total @ layer.matrices[0]).tanh(), states.get(y, torch.zeros(16))
            reset, keep = ((u @ w[i] + h @ w[i + 3] + b[i]).sigmoid() for i in (0, 1))
            states[y] = (1 - keep) * (u @ w[2] + b[2] + reset * (h @ w[5] + b[3])).tanh() + keep * h
    expected = [float(states[y] @ layer.score) if y in states else 0 for y in range(7)]
    assert task.scorer()(*QUERY)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_length_experts_mix_their_layers_scores_and_no_deeper_layer_runs():
    task = task_on(CHAIN, **PAPER | {"length_temperature": 1.0})
    prefer(task.model.length_gate, [math.log(3), 0, -1])  # lengths 2, 3 and 4
    task.model.kernels = task.model.node_kernels = watched = Watched()
    scores = task.scorer()(*QUERY)[0]
    _, _, second, third = (summary.score for _, summary in watched.read)
    expected = 0.75 * torch.cat([second, torch.zeros(1)]) + 0.25 * third
    torch.testing.assert_close(scores, torch.cat([expected, torch.zeros(3)]))


def test_without_length_experts_only_the_last_layer_scores():
    task = task_on(CHAIN, **PAPER, length_experts=False)
    task.model.kernels = task.model.node_kernels = watched = Watched()
    torch.testing.assert_close(task.scorer()(*QUERY)[0, :5], watched.read[4][1].score)


@pytest.mark.parametrize(
    ("preference", "threshold", "farthest"),
    [([0, -1, 0], 1e9, 4), ([0, -1, 0], 0.0, 2), ([-1, 0, 0], 0.0, 3)],
)
def test_early_stopping_waits_for_a_chosen_layer_in_the_second_half(
    preference, threshold, farthest
):
    task = task_on(CHAIN, **PAPER | {"binary_gate": True}, stop_threshold=threshold)
    prefer(task.model.length_gate, preference)
    task.model.kernels = task.model.node_kernels = watched = Watched()
    assert reached(task) == list(range(farthest + 1))
    if not threshold:  # the one layer that ran has all the weight
        last = watched.read[-1][1].score
        torch.testing.assert_close(task.scorer()(*QUERY)[0, : farthest + 1], last)


def test_no_query_stops_in_the_first_half():
    task = task_on(CHAIN, **PAPER | {"binary_gate": True, "max_length": 6}, stop_threshold=0.0)
    prefer(task.model.length_gate, [1, -1, 1, -1, -1])  # lengths 2 and 4
    assert reached(task) == [0, 1, 2, 3, 4]


def pruned_star(**options):
    """One layer on the star: the task, its scores, and each expert's two best leaves."""
    task = task_on(STAR, **PAPER | TIGHT | {"max_length": 1, "min_length": 1} | options)
    task.model.layers[0].attention.data.neg_()  # so that the three experts disagree
    if "pruners" not in options:
        prefer(task.model.pruning_gates[0], [1.5 * math.log(3), -1, 0])  # score .75, semantic .25
    task.model.kernels = task.model.node_kernels = watched = Watched()
    scores, (_, leaves) = task.scorer()(*QUERY)[0], watched.read[1]
    merit = {"score": leaves.score, "attention": watched.attention[0][1], "semantic": leaves.cosine}
    best = {name: set((values.topk(2).indices + 1).tolist()) for name, values in merit.items()}
    assert len({frozenset(chosen) for chosen in best.values()}) == 3
    return scores[1:] / leaves.score, best


@pytest.mark.parametrize("expert", ["score", "attention", "semantic"])
def test_each_pruning_expert_keeps_its_own_best(expert):
    factors, best = pruned_star(pruners=expert)
    assert factors.tolist() == pytest.approx(
        [int(leaf in best[expert]) for leaf in range(1, 7)], abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, {"score": 0.75, "semantic": 0.25}),
        ({"pruner_weights": "equal"}, dict.fromkeys(["score", "attention", "semantic"], 1 / 3)),
        (
            {"pruner_weights": "equal", "pruners": "attention,score"},
            {"score": 0.5, "attention": 0.5},
        ),
    ],
)
def test_the_union_is_kept_and_weighted_by_its_keepers(options, weights):
    factors, best = pruned_star(**options)
    expected = [sum(w for name, w in weights.items() if leaf in best[name]) for leaf in range(1, 7)]
    assert factors.tolist() == pytest.approx(expected, abs=1e-4)


def test_kept_nodes_are_never_dropped():
    options = {"length_experts": False, "pruners": "score"}
    counts = [
        len(reached(task_on(STAR, **PAPER | TIGHT | options | {"max_length": n})))
        for n in (1, 2, 3)
    ]
    assert counts == [3, 5, 7]


def test_the_loss_is_cross_entropy_plus_the_weighted_balance_losses():
    dataset, batch = random_dataset(), torch.arange(12)
    task = task_on(dataset, **PAPER | TIGHT, noise=0.0, importance_weight=3.0, load_weight=5.0)
    triples, view = task.questions(batch)
    outcome = task.model(task.context, view, *triples.T[:2])
    listed = outcome.background, outcome.entity, outcome.scores
    scores = with_background(task.context.classes, *listed).dense()

    def cv2(per_query):
        return (per_query.sum(0).std(correction=0) / per_query.sum(0).mean()) ** 2

    expected = (scores.logsumexp(1) - scores[batch, triples[:, 2]]).sum()
    expected += 3 * sum(map(cv2, [outcome.lengths.weights, *outcome.pruning.values()]))
    expected += 5 * cv2(outcome.lengths.load)
    assert task.loss(batch).item() == pytest.approx(expected.item() / 12)


def test_the_filtered_loss_leaves_out_other_training_answers():
    dataset = dataset_of([[0, 0, 1], [0, 0, 2], [0, 0, 3]], [[0, 0, 4]])
    task = task_on(dataset, **PAPER | {"filtered_loss": True}, importance_weight=0, load_weight=0)
    for layer in task.model.layers:
        layer.score.data.zero_()
    assert task.loss(torch.tensor([0])).item() == pytest.approx(math.log(3))  # 0, 1 and 4 remain


def test_every_parameter_learns():
    task = task_on(random_dataset(), **TIGHT, max_length=3, top_lengths=2, binary_gate=True)
    task.loss(torch.arange(30)).backward()
    idle = {name for name, p in task.model.named_parameters() if p.grad is None or not p.grad.any()}
    assert idle == {"layers.0.score"}  # layer 1 is shorter than any length expert


@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.2}, PAPER | {"binary_gate": True}, {"aggregation": "max"}, {"edge_budget": 24}],
)
@pytest.mark.parametrize("backend", ["numba", "triton", "scatter"])
def test_the_whole_model_agrees_across_back_ends(backend, options):
    pytest.importorskip({"scatter": "torch_scatter"}.get(backend, backend))
    gpus = int(backend == "triton" and torch.cuda.is_available())
    dataset, results = random_dataset(), []
    if gpus:
        dataset = replace(
            dataset, **{x: getattr(dataset, x).cuda() for x in ("train", "valid", "test")}
        )
        options = options | {
            "budget_start": 99,
            "budget_peak": 99,
            "budget_end": 99,
        }  # TF32 moves ties
    for name in ("torch", backend):
        task = task_on(dataset, name, gpus, **TIGHT | options | {"max_length": 3})
        loss = task.loss(torch.arange(4, device=dataset.device))
        loss.backward()
        grads = [0 * p if p.grad is None else p.grad for p in task.model.parameters()]
        results.append(torch.cat([loss[None], *(grad.flatten() for grad in grads)]))
    assert (results[0] - results[1]).norm() < (3e-2 if gpus else 1e-4) * results[0].norm()


@pytest.mark.parametrize(
    "options",
    [
        {},
        PAPER | {"binary_gate": True, "stop_threshold": 3.0},
        {"edge_budget": 24, "light_profiles": True},
    ],
)
def test_a_querys_scores_do_not_depend_on_its_batch_mates(options):
    dataset = random_dataset(entities=70, sizes=(300, 20, 20))
    scorer = task_on(dataset, "numba", **options | TIGHT).scorer()
    subject, relation, _ = dataset.directed(dataset.test).T
    alone = [scorer(subject[i : i + 1], relation[i : i + 1]) for i in range(40)]
    assert torch.equal(scorer(subject, relation), torch.cat(alone))
