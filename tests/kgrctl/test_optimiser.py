import pytest
import torch

from kgrctl.training.optimiser import orthogonalised


@pytest.mark.parametrize("shape", [(3, 8, 20), (2, 3, 20, 8)])
def test_muon_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 50
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalised(matrices) @ right.mT
    values = middle.diagonal(dim1=-2, dim2=-1)
    torch.testing.assert_close(middle, values.diag_embed(), atol=1e-4, rtol=0)
    assert 0.6 < values.min() < values.max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()
