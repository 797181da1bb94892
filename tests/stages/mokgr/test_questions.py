"""What training asks about, and what it must not teach."""

import pytest
import torch
from support import dataset_of, random_dataset

from kgrctl.kernels import View
from kgrctl.runtime import Runtime
from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.task import MokgrTask, questions

# A ring of eight, with eight leaves. Leaf 16 hangs by two edges, and 17 has none.
TRAIN = [[i, 0, (i + 1) % 8] for i in range(8)] + [[i, 1, 8 + i] for i in range(8)]
TRAIN += [[0, 0, 16], [0, 1, 16]]


@pytest.mark.parametrize(
    ("valid", "whole_pair", "skip", "leaves"),
    [
        ([[1, 0, 3]], False, None, 0),
        ([[1, 0, 3]], False, False, 8),
        ([[1, 0, 3]] * 3 + [[1, 0, 17]], False, None, 4),  # 4 of 32, as 1 of 8 in validation
        ([[1, 0, 17]], False, None, 8),
        ([[1, 0, 17]], True, True, 0),
    ],
)
def test_isolated_answers_are_as_common_as_in_validation(valid, whole_pair, skip, leaves):
    answers = questions(dataset_of(TRAIN, valid), whole_pair, skip)[:, 2].tolist()
    assert sum(8 <= answer < 16 for answer in answers) == leaves
    assert answers.count(16) == (0 if whole_pair else 2)
    assert sum(answer < 8 for answer in answers) == 26


def test_decoys_join_the_softmax_and_depend_on_no_batch_mate():
    torch.manual_seed(0)
    config = MokgrConfig(width=16, max_length=2, noise=0, importance_weight=0, filtered_loss=False)
    task, batch = MokgrTask(config, random_dataset(), Runtime.choose(0, "torch")), torch.arange(4)
    subject, relation, answer = task.triples[batch].T
    view = View.without(task.dataset.graph, task.triples[batch], whole_pair=task.whole_pair)
    outcome = task.model(task.model.survey(task.world), view, subject, relation)
    decoys = task.model.profiles.decoys(task.others(batch), outcome.described.asking, relation)
    expected = torch.nn.functional.cross_entropy(torch.cat([outcome.scores, decoys], 1), answer)
    torch.testing.assert_close(task.loss(batch), expected)
    torch.testing.assert_close(sum(map(task.loss, batch.split(1))) / 4, expected)
