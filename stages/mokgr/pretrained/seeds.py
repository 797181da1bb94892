"""Where a pretrained model's search starts: at the subject, and at the *seeds*.

These are the answers that rules and analogies favour most. A seed's first state and score come
from that evidence. The propagation then weighs it against the paths around it.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.graph.adjacency import offsets
from kgrctl.inference.batches import in_tiles
from kgrctl.kernels import Nodes
from kgrctl.kernels.spec import WHOLE_MASS
from kgrctl.rules.evidence import SIGNS, Evidence

from ..gates import mlp
from ..kernels.spec import log_counts
from ..propagation import Beginning
from .features import CountedFeatures

SEEDS_MASS = 0.05  # of the subject's PageRank, for the first seed; the n-th gets an n-th of that


class Seeder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 2 * width
        # What is computed once for each query is float64, for the reason given in `gates`.
        self.start = mlp(2 * width + 2, wide, width).double()
        self.asking = mlp(width, wide, width + 1).double()
        self.context = nn.Linear(width + SIGNS, wide, bias=False).double()
        self.first = nn.Linear(3 * SIGNS + width, wide)
        self.rest = mlp(wide, wide, width + 1)

    def forward(self, batch: CountedFeatures, subject: Tensor, evidence: Evidence) -> Beginning:
        known = log_counts(batch.known_answers)[:, None]
        own = batch.asked, batch.of(Nodes.one_each(subject)), known / 2, known.sign()
        start = self.start(torch.cat(own, 1).double())
        toward, slope = self.asking(start).float().split(start.shape[1], 1)
        batch.ask(toward / start.shape[1] ** 0.5, slope + 0.5)

        entity = torch.cat([subject[:, None], evidence.entity], 1)
        listed = entity >= 0
        nodes, best = Nodes(entity[listed], offsets(listed.sum(1))), evidence.signs.amax(1)
        context = self.context(torch.cat([start, 2 * (2 * best.double()).log1p()], 1)).float()
        signs = F.pad(evidence.signs, (0, 0, 1, 0))[listed]
        given = signs, *(t.index_select(0, nodes.query) for t in (best, context)), batch.of(nodes)
        (found,) = self._read(*given) if self.training else in_tiles(self._read, *given, size=512)
        states, scores = found.split(start.shape[1], 1)
        mass = int(WHOLE_MASS * SEEDS_MASS) // nodes.place.clamp(min=1)
        return Beginning(
            nodes,
            states.index_copy(0, nodes.ptr[:-1], start.float()),
            batch,
            batch,
            mass.index_fill_(0, nodes.ptr[:-1], WHOLE_MASS),
            3 * scores[:, 0].index_fill(0, nodes.ptr[:-1], 0),
        )

    def _read(self, signs: Tensor, best: Tensor, context: Tensor, own: Tensor) -> tuple[Tensor]:
        scales = 2 * (2 * signs).log1p(), (300 * signs).log1p() / 3, signs / (best + 1e-6)
        return (self.rest(F.relu(self.first(torch.cat([*scales, own], 1)) + context)),)
