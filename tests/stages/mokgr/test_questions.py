"""What training asks about, and what it must not teach."""

import pytest
import torch
from support import dataset_of, random_dataset

from kgrctl.runtime import Runtime
from kgrctl.scoring import with_background
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.task import MokgrTask

# A ring of eight, with eight leaves. Leaf 16 hangs by two edges, and 17 has none.
TRAIN = [[i, 0, (i + 1) % 8] for i in range(8)] + [[i, 1, 8 + i] for i in range(8)]
TRAIN += [[0, 0, 16], [0, 1, 16]]


@pytest.mark.parametrize(
    ("valid", "whole_pair", "leaves"),
    [
        ([[1, 0, 3]], False, 0),
        ([[1, 0, 3]] * 3 + [[1, 0, 17]], False, 4),  # 4 of 32, as 1 of 8 in validation
        ([[1, 0, 17]], False, 8),
        ([[1, 0, 3]], True, 0),
    ],
)
def test_isolated_answers_are_as_common_as_in_validation(valid, whole_pair, leaves):
    dataset = dataset_of(TRAIN, valid)
    answers = dataset.directed_train(dataset.worth_asking(whole_pair).nonzero()[:, 0])[
        :, 2
    ].tolist()
    assert sum(8 <= answer < 16 for answer in answers) == leaves
    assert answers.count(16) == (0 if whole_pair else 2)
    assert sum(answer < 8 for answer in answers) == 26


def test_the_paper_asks_for_every_answer():
    config, dataset = MokgrConfig(skip_isolated=False), dataset_of(TRAIN, [[1, 0, 3]])
    assert MokgrTask(config, dataset, Runtime.choose(0, "torch")).examples == 2 * len(TRAIN)


def test_decoys_join_the_softmax_and_depend_on_no_batch_mate():
    torch.manual_seed(0)
    config = MokgrConfig(width=16, max_length=2, noise=0, importance_weight=0, filtered_loss=False)
    task, batch = MokgrTask(config, random_dataset(), Runtime.choose(0, "torch")), torch.arange(4)
    triples, view = task.questions(batch)
    found = task.model(task.model.with_encodings(task.context), view, *triples.T[:2])
    scores = with_background(task.context.classes, found.background, found.entity, found.scores)
    logits = torch.cat([scores.dense(), found.features.prior_of_decoys(task.others(batch))], 1)
    expected = torch.nn.functional.cross_entropy(logits, triples[:, 2])
    torch.testing.assert_close(task.loss(batch), expected)
    torch.testing.assert_close(sum(map(task.loss, batch.split(1))) / 4, expected)
