"""Small pieces that the predictor and the walker share."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.training import collectives


def xavier(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(shape)))


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """On a CPU, where random numbers are dear, the rate is rounded so that a byte decides."""
    if not (training and rate) or x.device.type != "cpu":
        return F.dropout(x, rate, training)
    cut = round(256 * rate)
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    mask = torch.empty_like(x)
    random = words.view(torch.uint8)[: x.numel()].ge_(cut)
    mask.as_strided((x.numel(),), (1,)).copy_(random)
    return x * mask.mul_(256 / (256 - cut))


def tanh(x: Tensor) -> Tensor:
    """torch's sigmoid is several times as fast as its tanh on a CPU."""
    return x.tanh() if x.dtype == torch.bfloat16 or x.is_cuda else 2 * torch.sigmoid(2 * x) - 1


class BatchNorm(nn.Module):
    """Batch normalisation that auxiliary rows can use without moving its running statistics."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, pooled: bool = True) -> None:
        """`pooled`: the rows are queries, of which each rank has only its share."""
        super().__init__()
        self.pooled = pooled
        self.gain, self.bias = (
            nn.Parameter(torch.ones(channels)),
            nn.Parameter(torch.zeros(channels)),
        )
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, x: Tensor, track: bool = True) -> Tensor:
        if self.training and self.pooled and collectives.world_size() > 1:
            return self.across_ranks(x.float(), track)
        batched = self.training and len(x) > 1
        mean, variance = (self.mean, self.variance) if track or not batched else (None, None)
        return F.batch_norm(x, mean, variance, self.gain, self.bias, batched)

    def across_ranks(self, x: Tensor, track: bool) -> Tensor:
        rows = x.movedim(1, -1)
        flat = rows.reshape(-1, len(self.gain)).double()
        moments = flat.new_full(self.gain.shape, len(flat)), flat.sum(0), flat.square().sum(0)
        count, total, squares = collectives.all_reduce_sum(torch.stack(moments))
        mean = total / count
        variance = squares / count - mean.square()
        if track:
            self.mean.lerp_(mean.detach().float(), 0.1)
            self.variance.lerp_((variance.detach() * count / (count - 1)).float(), 0.1)
        scale = self.gain * (variance + 1e-5).rsqrt().float()
        return ((rows - mean.float()) * scale + self.bias).movedim(-1, 1)


def in_rounded_sizes(
    function: Callable[..., tuple[Tensor, ...]], *rows: Tensor
) -> tuple[Tensor, ...]:
    """Apply a row-wise function at one of few sizes. A CPU compiles bfloat16 products for each."""
    if not (spare := -len(rows[0]) % 64) or rows[0].is_cuda:
        return function(*rows)
    return tuple(t[:-spare] for t in function(*(F.pad(t, (0, 0, 0, spare)) for t in rows)))
