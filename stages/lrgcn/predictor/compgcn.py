"""CompGCN (Vashishth et al., 2020) with the ConvE decoder.

An edge's message is W(x_sender o z_relation). Every composition `o` is elementwise in some basis:
for circular correlation, the Fourier basis. So entities and relations are transformed once, edges
only multiply and add, and the way back is folded into W and applied after aggregation.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kgrctl.dataset import Dataset

from ..config import PredictorConfig
from ..layers import BatchNorm, dropout, tanh, xavier
from .backbone import Backbone, Encoded


class Edges(nn.Module):
    """Triple (h, r, t) sends to h in direction 0 and, by r's inverse, to t in direction 1."""

    sender: Tensor
    relation: Tensor
    slot: Tensor  # direction * N + receiver
    triple: Tensor

    def __init__(self, dataset: Dataset, normalisation: str, prune: bool) -> None:
        super().__init__()
        self.entities, self.normalisation = dataset.entities, normalisation
        receiver, relation, sender = dataset.directed(dataset.train).unbind(1)
        slot = receiver + self.entities * (relation >= dataset.relations)
        triple = torch.arange(len(dataset.train), device=slot.device).repeat(2)
        self._keep(sender=sender, relation=relation, slot=slot, triple=triple)
        self.fixed: Tensor | None = None
        if prune:  # the weights never change, so silent edges can go
            weights = self.weights(None)
            self._keep(**{name: t[weights[:, 0] > 0] for name, t in self.named_buffers()})
            self.fixed = weights[weights[:, 0] > 0]

    def _keep(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def weights(self, hidden: Tensor | None) -> Tensor:
        """[E, 1]: (d_receiver * d_sender) ** -1/2, or 0 where the edge is hidden or d is 0."""
        if self.fixed is not None:  # training hides nothing, but a fact that is judged is hidden
            if hidden is None or self.training:
                return self.fixed
            return self.fixed * ~hidden[self.triple, None]
        present = torch.ones_like(self.slot) > 0 if hidden is None else ~hidden[self.triple]
        degree = torch.zeros(2 * self.entities, device=present.device)
        degree.index_add_(0, self.slot, present.float())
        if self.normalisation != "directed":
            degree = degree.view(2, -1).sum(0).repeat(2)
        product = degree[self.slot]
        if self.normalisation != "receiver":
            product *= degree[self.slot - self.slot % self.entities + self.sender]
        return torch.where(present & (product > 0), product.rsqrt(), 0)[:, None]


class Convolution(nn.Module):
    forth: Tensor
    back: Tensor

    def __init__(self, config: PredictorConfig, inputs: int) -> None:
        super().__init__()
        self.config = config
        self.w_out, self.w_in, self.w_loop, self.w_relation = (
            xavier(inputs, config.width) for _ in range(4)
        )
        self.loop, self.norm = xavier(1, inputs), BatchNorm(config.width, pooled=False)
        # Real matrices for the transform and its inverse, with parts interleaved as in a complex.
        forth = torch.view_as_real(torch.fft.rfft(torch.eye(inputs))).flatten(1)
        spectra = torch.view_as_complex(torch.eye(forth.shape[1]).unflatten(1, (-1, 2)))
        self.register_buffer("forth", forth, persistent=False)
        self.register_buffer("back", torch.fft.irfft(spectra, inputs), persistent=False)

    def forward(self, x: Tensor, z: Tensor, edges: Edges, weights: Tensor) -> tuple[Tensor, Tensor]:
        config, count = self.config, len(x)
        directions = torch.stack([self.w_out, self.w_in])
        senders, relations = x.float(), z.float()
        if config.composition == "corr":
            conjugate = self.forth * (
                1 - 2 * (torch.arange(self.forth.shape[1], device=x.device) % 2)
            )
            senders, relations = (x @ conjugate).float(), (z @ self.forth).float()
            directions = self.back @ directions
            shifts = torch.arange(x.shape[1], device=x.device)
            own = x @ (self.loop[0, (shifts[:, None] + shifts) % len(shifts)] @ self.w_loop)
        else:
            own = (x - self.loop if config.composition == "sub" else x * self.loop) @ self.w_loop
        messages = self.compose(
            senders.index_select(0, edges.sender), relations.index_select(0, edges.relation)
        )
        sums = messages.new_zeros(2 * count, messages.shape[1])
        sums = sums.index_add_(0, edges.slot, messages * weights).view(2, count, -1)
        heard = dropout(sums @ directions, config.message_dropout, self.training)
        # The three terms are not averaged: batch normalisation would cancel the factor.
        return tanh(self.norm(own + heard.sum(0))), z @ self.w_relation

    def compose(self, x: Tensor, z: Tensor) -> Tensor:
        if self.config.composition != "corr":
            return x - z if self.config.composition == "sub" else x * z
        x, z = (torch.view_as_complex(t.unflatten(1, (-1, 2))) for t in (x, z))
        return torch.view_as_real(x * z).flatten(1)


class CompGCN(Backbone):
    replayable = True

    def __init__(self, config: PredictorConfig, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.anchors = dataset.degree >= config.anchor_degree
        self.anchor_rows = self.anchors.nonzero()[:, 0]
        self.edges = Edges(dataset, config.normalisation, prune=not config.hide_edges)
        self.entities = xavier(int(self.anchors.sum()), config.input_width)
        self.shared = (
            nn.Parameter(torch.full((config.input_width,), 0.1)) if config.anchor_degree else None
        )
        self.relations = xavier(2 * dataset.relations, config.input_width)
        widths = [config.input_width] + [config.width] * (config.layers - 1)
        self.layers = nn.ModuleList(Convolution(config, inputs) for inputs in widths)
        self.filters = nn.Conv2d(1, config.filters, config.kernel_size, bias=False)
        height, width = (side - config.kernel_size + 1 for side in config.image)
        self.project = nn.Linear(config.filters * height * width, config.width)
        self.norms = nn.ModuleList(BatchNorm(n) for n in (1, config.filters, config.width))

    def encode(self, asked: Tensor | None) -> Encoded:
        x: Tensor = self.entities
        z: Tensor = self.relations
        weights = self.edges.weights(asked)
        if self.shared is not None:
            x = self.shared.repeat(len(self.anchors), 1).index_add(0, self.anchor_rows, x)
        for layer in self.layers:
            x, z = layer(x, z, self.edges, weights)
            x = dropout(x, self.config.dropout, self.training)
        return Encoded(x, z)

    def ask(self, subject_BD: Tensor, relation_BD: Tensor, auxiliary: bool = False) -> Tensor:
        rate, track, size = self.config.dropout, not auxiliary, self.config.kernel_size
        image = torch.stack([subject_BD.float(), relation_BD.float()], 2).view(
            -1, 1, *self.config.image
        )
        # With one input channel, the convolution is fastest as a product with the image's patches.
        patches = self.norms[0](image, track)[:, 0].unfold(1, size, 1).unfold(2, size, 1)
        maps = patches.reshape(-1, size * size) @ self.filters.weight.flatten(1).T
        maps = dropout(F.relu_(self.norms[1](maps, track)), rate, self.training)
        hidden = dropout(self.project(maps.view(len(image), -1)), rate, self.training)
        return F.relu(self.norms[2](hidden, track))
