"""The predictor against the textbook forms of its parts."""

import pytest
import torch
import torch.nn.functional as F
from support import dataset_of, random_dataset

from kgrctl_stages.lrgcn.config import PredictorConfig
from kgrctl_stages.lrgcn.layers import dropout
from kgrctl_stages.lrgcn.predictor.losses import Likelihood, Targets
from kgrctl_stages.lrgcn.predictor.model import Predictor, PredictorScorer
from kgrctl_stages.lrgcn.predictor.task import PredictorTask

DATASET = random_dataset(entities=14, sizes=(30, 10, 5))
SMALL = {"width": 8, "input_width": 6, "filters": 3, "anchor_degree": 0, "precision": "float32"}


def predictor(dataset=DATASET, **options):
    torch.manual_seed(0)
    return Predictor(PredictorConfig(**SMALL | options), dataset)


def correlate(a, b):
    return torch.stack([(a * b.roll(-k)).sum() for k in range(len(a))])


@pytest.mark.parametrize("normalisation", ["directed", "total", "receiver"])
@pytest.mark.parametrize(
    ("composition", "width"), [("sub", 6), ("mult", 6), ("corr", 6), ("corr", 7)]
)
def test_the_encoder_matches_messages_sent_edge_by_edge(composition, width, normalisation):
    options = {"composition": composition, "normalisation": normalisation, "input_width": width}
    backbone = predictor(**options, layers=2, hide_edges=False).backbone.eval()
    compose = {"sub": torch.sub, "mult": torch.mul, "corr": correlate}[composition]
    edges = [(h, r, t, int(r >= 3)) for h, r, t in DATASET.directed(DATASET.train).tolist()]

    def degree(entity, direction):
        return sum(
            h == entity and (d == direction or normalisation != "directed") for h, _, _, d in edges
        )

    x, z = backbone.entities, backbone.relations
    for layer in backbone.layers:
        sums = [compose(own, layer.loop[0]) @ layer.w_loop for own in x]
        for h, r, t, d in edges:
            if size := degree(h, d) * (1 if normalisation == "receiver" else degree(t, d)):
                sums[h] = sums[h] + compose(x[t], z[r]) @ [layer.w_out, layer.w_in][d] / size**0.5
        x, z = layer.norm(torch.stack(sums)).tanh(), z @ layer.w_relation
    torch.testing.assert_close(tuple(backbone.encode(None)), (x, z))


def test_the_decoder_is_conve():
    backbone, subject, relation = predictor().backbone.eval(), torch.randn(5, 8), torch.randn(5, 8)
    image = torch.stack([subject, relation], 2).view(5, 1, 4, 4)
    maps = backbone.norms[1](backbone.filters(backbone.norms[0](image))).relu()
    expected = backbone.norms[2](backbone.project(maps.permute(0, 2, 3, 1).flatten(1))).relu()
    torch.testing.assert_close(backbone.ask(subject, relation), expected)


def test_auxiliary_and_single_rows_leave_the_running_statistics_alone():
    backbone = predictor().backbone.train()
    before = {name: t.clone() for name, t in backbone.state_dict().items()}
    backbone.ask(torch.randn(5, 8), torch.randn(5, 8), auxiliary=True)
    torch.testing.assert_close(backbone.state_dict(), before)
    assert backbone.ask(torch.randn(1, 8), torch.randn(1, 8)).isfinite().all()
    assert backbone.norms[1].mean.any()


def test_complex_is_the_real_part_of_a_triple_product():
    model = predictor(backbone="complex", prior=False, n3=2.0, relation_prediction=3.0)
    encoded = model.backbone.encode(None)
    entities, relations = (torch.complex(*t.chunk(2, 1)) for t in encoded)
    scores = torch.einsum("sd,rd,od->sro", entities, relations, entities.conj()).real
    s, r, o = DATASET.train.T
    torch.testing.assert_close(PredictorScorer(model)(s, r), scores[s, r])
    n3 = sum(
        factor.abs().pow(3).sum() for factor in (entities[s], relations[r], entities[o])
    ) / len(s)
    expected = 2 * n3 + 3 * F.cross_entropy(scores[s, :, o], r)
    torch.testing.assert_close(model.backbone.penalty(encoded, DATASET.train), expected)


@pytest.mark.parametrize("softmax", [True, False])
def test_the_sparse_loss_matches_the_dense_one(softmax):
    torch.manual_seed(0)
    logits, bonus = torch.randn(3, 9, requires_grad=True), torch.randn(2, requires_grad=True)
    answer, places = torch.tensor([4, 0, 8]), torch.tensor([4, 11])
    row, entity = torch.tensor([[0, 0, 1, 2, 2], [4, 5, 0, 8, 1]])
    targets = Targets(row, entity, torch.tensor([True] * 4 + [False]))
    pair = torch.tensor([1]), torch.tensor([2])
    found = Likelihood(logits, softmax, answer, targets, (places, bonus), pair)
    dense, labels = logits.flatten().index_add(0, places, bonus).view(3, 9), torch.zeros(3, 9)
    labels[row[:4], entity[:4]] = 1
    if softmax:
        kept = dense.masked_fill(labels > F.one_hot(answer, 9), -torch.inf)
        loss = kept.logsumexp(1) - 0.9 * dense[range(3), answer] - 0.1 * dense.mean(1)
        log_p = kept.log_softmax(1)[pair]
    else:
        each = F.binary_cross_entropy_with_logits(dense, 0.9 * labels + 1 / 9, reduction="none")
        loss, log_p = each.sum(1), F.logsigmoid(dense[pair])
    results = [torch.cat(parts) for parts in ((loss, log_p), (found.loss(0.1), found.log_pairs()))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(x @ torch.arange(1.0, 5), (logits, bonus)) for x in results)
    )


@pytest.mark.parametrize("fact", [0, 7, 41])
def test_a_training_query_scores_as_on_the_graph_without_its_triple(fact):
    model = predictor().eval()
    for weights in model.prior.parameters():
        weights.data.normal_(std=0.2)
    task = PredictorTask(model, DATASET, "float32")
    facts, (subject, relation, answer) = torch.tensor([fact]), task.triples[fact : fact + 1].T
    found = task.judge(task.encode(facts), facts).log_answer()
    rest = dataset_of(DATASET.train[torch.arange(30) != fact % 30], DATASET.valid, entities=14)
    other = predictor(rest)
    other.load_state_dict(model.state_dict())
    scores = PredictorScorer(other)(subject, relation)
    scores[rest.train_answers.lookup(subject, relation)] = -torch.inf
    torch.testing.assert_close(found, scores.log_softmax(1)[0, answer], atol=1e-4, rtol=1e-4)


def test_where_held_out_pairs_are_apart_the_whole_pair_is_hidden():
    def hidden(valid):
        dataset = dataset_of([[0, 0, 1], [1, 1, 0], [1, 0, 2]], valid)
        task = PredictorTask(predictor(dataset), dataset, "float32")
        task.model.backbone.encode = torch.Tensor.tolist
        return task.encode(torch.tensor([0]))

    assert (hidden([[0, 0, 2]]), hidden([[2, 0, 1]])) == ([True, True, False], [True, False, False])


@pytest.mark.parametrize("backbone", ["compgcn", "complex"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_scores_do_not_depend_on_batch_mates(backbone, precision):
    scorer, (subject, relation, _) = (
        PredictorScorer(predictor(backbone=backbone, precision=precision)),
        DATASET.train.T,
    )
    alone = [scorer(subject[i : i + 1], relation[i : i + 1]) for i in range(30)]
    assert torch.equal(scorer(subject, relation), torch.cat(alone))


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(301, 333).T, 0.3, training=True)
    assert ((dropped == 0).float().mean(), dropped.mean()) == pytest.approx((0.3, 1), abs=0.01)
