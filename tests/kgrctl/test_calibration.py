import pytest
import torch

from kgrctl.inference.calibration import Curve, Guesses, odds


def guesses(seed):
    """An overconfident model: the true odds are a third of those it states."""
    torch.manual_seed(seed)
    stated = (4 * torch.randn(20_000, 3)).sort(descending=True).values
    return Guesses(stated, torch.rand(20_000, 3) < torch.sigmoid(stated / 3))


def test_the_curve_recovers_the_true_probabilities():
    curve, points = Curve.fit(guesses(0)), torch.tensor([-6.0, 0, 6])
    assert curve(points).tolist() == pytest.approx(torch.sigmoid(points / 3).tolist(), abs=0.03)
    assert curve.error(guesses(1)) < 0.015
    assert (curve(torch.linspace(-50, 50, 999)).diff() >= 0).all()


def test_the_error_by_hand():
    found = Guesses(torch.tensor([[0.0], [0], [1], [1]]), torch.tensor([[1], [0], [1], [1]]) > 0)
    assert Curve([0, 1], [0.25, 0.95]).error(found) == pytest.approx((0.25 + 0.05) / 2)


def test_odds_are_against_the_other_candidates():
    scores = torch.tensor([[3.0, 1.0]]).log()
    total = scores.logsumexp(1, keepdim=True)
    assert odds(scores, total).exp()[0].tolist() == pytest.approx([3, 1 / 3])


def test_unfiltered_test_answers_do_not_lower_the_curve():
    """Each query lacks two sure answers, of which one or both are validation triples."""
    correct = torch.tensor([[1, 1], [1, 0], [0, 1]]).repeat(900, 1) > 0
    curve = Curve.fit(Guesses(torch.zeros(correct.shape), correct), unfiltered=True)
    assert float(curve(torch.zeros(1))) == pytest.approx(1, abs=0.05)
