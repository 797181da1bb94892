"""Joint training's losses and M-step, on paths written by hand."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import dataset_of

from kgrctl_stages.lrgcn.config import JointConfig, PredictorConfig
from kgrctl_stages.lrgcn.joint.evidence import VirtualFacts
from kgrctl_stages.lrgcn.joint.task import Joint, JointTask, m_step
from kgrctl_stages.lrgcn.predictor.model import Predictor, PredictorScorer
from kgrctl_stages.lrgcn.walker.mined import Mined
from kgrctl_stages.lrgcn.walker.paths import Paths, Rules

# Triple 0 asks (0, r3, 3). Of two chains by r0, r1, r2, 0-1-2-3 answers it and 0-1-4-5 does not.
DATASET = dataset_of(
    [[0, 3, 3], [0, 0, 1], [1, 1, 2], [2, 2, 3], [1, 1, 4], [4, 2, 5]], [[0, 3, 1]]
)
TRIPLES, FIRST = DATASET.directed(DATASET.train), torch.tensor([0])
WALKS = {
    (0, 1, 2, 3): (0, 1, 2),
    (0, 1, 4, 5): (0, 1, 2),
    (0, 1, 2, -1): (0, 1, -1),
    (0, 1, -1, -1): (0, -1, -1),
}


def mined(rows=slice(None)):
    fields = [0] * 4, list(WALKS), list(WALKS.values()), [math.log(p) for p in (0.4, 0.3, 0.2, 0.1)]
    paths = Paths(*map(torch.tensor, fields)).take(rows)
    rules, rule = Rules.tally(TRIPLES[paths.query, 1], paths, paths.end == 3, prior=0.5)
    return Mined(paths, rule, rules)


def joint_task(found, loss="bce", **options):
    torch.manual_seed(0)
    config = PredictorConfig(
        backbone="complex", width=8, prior=False, loss=loss, anchor_degree=0, smoothing=0.0
    )
    model = Predictor(config, DATASET)
    model.backbone.entities.data *= 200
    task = JointTask(
        JointConfig(precision="float32", batch_size=1, **options), model, DATASET, found
    )
    model.eval()
    return task


def test_virtual_facts_are_proper_prefixes_and_whole_positive_paths():
    virtual = VirtualFacts(mined(), TRIPLES)
    facts = torch.cat([virtual.subject[:, None], virtual.body, virtual.end[:, None]], 1)
    assert facts.tolist() == [[0, 0, 1, -1, 2], [0, 0, 1, -1, 4], [0, 0, 1, 2, 3]]
    assert virtual.questions.targets(FIRST).entity.tolist() == [2, 4]


def test_a_composite_relation_is_an_attention_mix_of_its_steps():
    joint = Joint(2, torch.zeros(1))
    joint.attention.weight.data = torch.tensor([[0.0, 0, math.log(3), 0]])
    relations = torch.tensor([[1.0, 0], [0, 1], [9, 9]])
    found = joint.composite(relations, torch.tensor([2]), torch.tensor([[0, 1, -1]]))
    assert found[0].tolist() == pytest.approx([0.75, 0.25])


def test_the_long_range_loss_is_the_mean_bce_of_the_virtual_facts():
    task = joint_task(mined(), kd=False, beta=2.0, samples=6000.0)
    encoded, virtual = task.model.backbone.encode(None), task.virtual
    relation = task.joint.composite(encoded.relations, virtual.asked, virtual.body)
    logits = task.model.logits(
        encoded, task.model.backbone.ask(encoded.entities[[0] * 3], relation)
    )
    labels = torch.tensor([[0.0, 0, 1, 0, 1, 0]] * 2 + [[0, 0, 0, 1, 0, 0]])
    added = task.loss(FIRST + 1) - joint_task(mined(), kd=False, lrc=False).loss(FIRST + 1)
    assert task.facts(FIRST + 1) == 0
    assert added.item() == pytest.approx(
        2 * F.binary_cross_entropy_with_logits(logits, labels).item(), rel=0.02
    )


def test_the_distillation_loss_by_hand():
    task = joint_task(mined(), lrc=False, gamma=3.0, entropy=0.5, samples=6000.0)

    def p(subject, relation, target):
        return PredictorScorer(task.model)(torch.tensor([subject]), torch.tensor([relation]))[
            0, target
        ].sigmoid()

    expected = 0
    for (entities, relations), trust in zip(
        list(WALKS.items())[1:], (0.3 / 2, 0.2 / 3, 0.1 / 3), strict=True
    ):
        steps = [
            step for step in zip(entities, relations, entities[1:], strict=False) if step[1] >= 0
        ]
        end = p(0, 3, steps[-1][2])
        expected -= trust * (end.log() + sum(p(*step).log() for step in steps))
        expected += 0.5 * (end * end.log() + (1 - end) * (1 - end).log())
    added = task.loss(FIRST + 1) - joint_task(mined(), kd=False, lrc=False).loss(FIRST + 1)
    assert added.item() == pytest.approx(3 * expected.item() / 6, rel=0.01)


@pytest.mark.parametrize("loss", ["bce", "softmax"])
@pytest.mark.parametrize("rows", [slice(0), slice(None)])
def test_queries_without_paths_add_nothing(loss, rows):
    batch = torch.tensor([2, 3])
    tasks = joint_task(mined(rows), loss), joint_task(mined(rows), loss, kd=False, lrc=False)
    torch.manual_seed(0)
    first = tasks[0].loss(batch)
    torch.manual_seed(0)
    assert first == tasks[1].loss(batch)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("logistic", 1 / (1 + math.exp(-0.1 * (0.6 - 0.5)))),
        ("literal", 0.5 + 0.1 * (0.2 - 1 / (1 + math.exp(-0.2)))),
    ],
)
def test_the_m_step_by_hand(form, expected):
    weights = torch.tensor([0.5, 0.3])
    evidence = [0, 0, 1], [1.0, 0.2, 0.9], [0.4] * 3, [True, True, False], [False, True, False]
    m_step(weights, *map(torch.tensor, evidence), config=JointConfig(m_step=form))
    assert weights.tolist() == pytest.approx([expected, 0.3])
