"""The specification with torch-scatter's segment reductions, as the papers' code uses them."""

import torch_scatter
from torch import Tensor

from .spec import Aggregation, Kernels


class ScatterKernels(Kernels):
    name = "scatter"

    def reduce(self, values: Tensor, index: Tensor, size: int, how: Aggregation) -> Tensor:
        if how != "max":
            return torch_scatter.scatter(values, index, 0, dim_size=size, reduce=how)
        # scatter_max sends the gradient to one winner; the specification shares it among ties.
        largest, _ = torch_scatter.scatter_max(values.detach(), index, 0, dim_size=size)
        wins = (values == largest[index]).to(values.dtype)
        shared = self.reduce((values - values.detach()) * wins, index, size, "sum")
        return largest + shared / self.reduce(wins, index, size, "sum").clamp(min=1)
