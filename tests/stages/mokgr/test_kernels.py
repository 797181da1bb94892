"""MoKGR's own kernels against their specification, in outputs and gradients."""

import pytest
import torch
from agreement import assert_agree, leaves, load_backend, uneven_nodes
from support import random_dataset

from kgrctl_stages.mokgr.kernels import NodeKernels, Update, beside

SPEC, NARROW = NodeKernels(), 5
WIDTHS = [16, 35]  # a whole block, and just past one


@pytest.fixture(params=["numba", "triton", "triton-gpu"])
def backend(request):
    kernels, device = load_backend(request.param)
    return beside(kernels), device


def update_of(device, rows, width, matrices, vectors):
    """Old and new rows mixed, then a long run of new ones; some previous rows are dropped."""
    origin = torch.cat([torch.randperm(60)[:50], torch.arange(60, 200)])[:rows]
    dropout = (torch.rand(7, width) > 0.2) / 0.8
    shapes = (rows, width), (40, width), (matrices, width, width), (vectors, width)
    tensors = leaves(device, *shapes)
    tensors[2].data /= width**0.5
    return Update(*tensors, origin.to(device), dropout.to(device), torch.tensor([rows]).to(device))


@pytest.mark.parametrize("activation", ["identity", "relu", "tanh"])
@pytest.mark.parametrize(("rows", "width"), [(0, 16), (1, 16), (150, 16), (150, 35)])
def test_gru(backend, rows, width, activation):
    update = update_of(backend[1], rows, width, 7, 4)
    assert_agree(SPEC, backend, lambda k: [k.gru(update, activation)], update[:4])


def test_the_specified_gru_is_torchs():
    cell, x, before = torch.nn.GRUCell(6, 6), torch.randn(5, 6), torch.randn(5, 6)
    matrices = torch.cat([torch.eye(6), cell.weight_ih, cell.weight_hh]).view(7, 6, 6).mT
    given, carried = cell.bias_ih.view(3, 6), cell.bias_hh.view(3, 6)
    vectors = torch.cat([given[:2] + carried[:2], given[2:], carried[2:]])
    update = Update(
        x, before, matrices, vectors, torch.arange(5), torch.ones(1, 6), torch.tensor([5])
    )
    torch.testing.assert_close(SPEC.gru(update, "identity"), cell(x, before))


@pytest.mark.parametrize(("rows", "width"), [(0, 16), (1, 16), (150, 16), (150, 35)])
def test_residual(backend, rows, width):
    device = backend[1]
    update, (features,) = update_of(device, rows, width, 6, 7), leaves(device, (9, width))
    update.aggregate.data[2:3] = 0
    row = torch.randint(9, (rows,)).to(device)
    assert_agree(
        SPEC, backend, lambda k: [k.residual(update, features, row)], [features, *update[:4]]
    )


@pytest.mark.parametrize("width", WIDTHS)
def test_summarise(backend, width):
    nodes = uneven_nodes(backend[1])
    *inputs, toward = leaves(backend[1], (len(nodes), width), (NARROW, width), (width,), (4, width))
    assert_agree(SPEC, backend, lambda k: k.summarise(nodes, *inputs, toward), inputs)


@pytest.mark.parametrize("width", WIDTHS)
def test_profile_sums(backend, width):
    device = backend[1]
    index, (weights,) = random_dataset(device=device).profiles, leaves(device, (7, width))
    profile = torch.tensor([3, 0, len(index), 3, len(index) - 1], device=device)
    assert_agree(SPEC, backend, lambda k: [k.profile_sums(index, profile, weights)], [weights])
    (tables,), table = leaves(device, (21, width)), profile.new_tensor([2, 0, 1, 1, 2])

    def from_tables(kernels):
        return [kernels.profile_sums(index, profile, tables, table, x) for x in (True, False)]

    assert_agree(SPEC, backend, from_tables, [tables])
