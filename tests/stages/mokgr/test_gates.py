"""Gates, budgets and balance losses, on numbers that can be checked by hand."""

import math

import pytest
import torch

from kgrctl_stages.mokgr import MokgrConfig
from kgrctl_stages.mokgr.gates import BinaryGate, NoisyTopK, imbalance
from kgrctl_stages.mokgr.kernels import Summary

STATE = torch.zeros(1, 2)


def gate_scoring(scores, spreads, k, noise=None):
    """A gate whose context is always (1, 0), so that its scores are the given ones."""
    gate = NoisyTopK(2, len(scores), k, temperature=2.0, noise=noise).requires_grad_(False)
    gate.context[2].weight.zero_()
    gate.context[2].bias.copy_(torch.tensor([1.0, 0.0]))
    gate.experts.weight[:, 0] = torch.tensor(scores)
    gate.spread.weight[:, 0] = torch.tensor(spreads).expm1().log()
    return gate


def test_the_top_k_share_a_softmax_at_the_temperature():
    choice = gate_scoring([0.0, 2 * math.log(3), -1.0], [9.0] * 3, k=2).eval()(STATE, STATE)
    assert choice.chosen.tolist() == [[True, True, False]]
    assert choice.weights[0].tolist() == pytest.approx([0.25, 0.75, 0])


def test_fixed_noise_shifts_each_score_by_its_spread_in_training_only():
    gate = gate_scoring([1.0, 0.0], [1.0, 11.0], k=1, noise=0.2)
    assert gate(STATE, STATE).chosen.tolist() == [[False, True]]  # 1.2 against 2.2
    assert gate.eval()(STATE, STATE).chosen.tolist() == [[True, False]]


def test_the_load_is_the_chance_of_beating_the_kth_rival():
    gate = gate_scoring([3.0, 1.0, 0.0], [1.0, 1.0, 2.0], k=2, noise=0.0)
    expected = [0.5 * math.erfc(-z / math.sqrt(2)) for z in (3 - 0, 1 - 0, (0 - 1) / 2)]
    assert gate(STATE, STATE, with_load=True).load[0].tolist() == pytest.approx(expected)


def test_under_gaussian_noise_the_load_is_how_often_an_expert_is_chosen():
    torch.manual_seed(0)
    many = STATE.repeat(20_000, 1)
    choice = gate_scoring([1.0, 0.5, 0.0], [1.0, 2.0, 1.0], k=1)(many, many, with_load=True)
    torch.testing.assert_close(
        choice.load.mean(0), choice.chosen.double().mean(0), atol=0.01, rtol=0
    )
    assert choice.chosen.double().mean(0).min() > 0.1


def test_imbalance_is_the_squared_coefficient_of_variation():
    assert imbalance(torch.tensor([[1.0, 3.0], [5.0, 5.0]])).tolist() == [0.25, 0]


def test_the_budget_rises_to_its_peak_and_falls():
    config = MokgrConfig(budget_start=1000, budget_peak=2000, budget_end=500)
    # sigmoid(-1.5) = .1824, sigmoid(1.5) = .8176, sigmoid(4.5) = .9890
    assert [config.budget(layer) for layer in range(1, 7)] == [1182, 1817, 1983, 1726, 773, 516]


def pooled(states):
    return Summary(None, None, states.sum(1), states.square().sum(1), None)


def test_variation_is_sigma_over_mu_of_all_a_querys_states():
    states = torch.tensor([[[1.0, 3.0], [3.0, 1.0]], [[-4.0, -4.0], [-4.0, -4.0]]])
    found = BinaryGate(2, None).variation(pooled(states), torch.tensor([2, 2]))
    assert found.tolist() == pytest.approx([0.5, 0], abs=1e-4)


def test_the_training_gate_is_a_gumbel_sigmoid():
    torch.manual_seed(0)
    gate = BinaryGate(2, None).requires_grad_(False)
    gate.logit[2].weight.zero_()
    gate.logit[2].bias.fill_(1.0)
    factors = gate(pooled(torch.ones(20_000, 1, 2)), torch.ones(20_000))
    assert factors.double().logit().mean() == pytest.approx(
        1 + 0.5772, abs=0.03
    )  # Euler's constant
