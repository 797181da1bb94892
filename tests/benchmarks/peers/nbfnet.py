"""Train NBFNet on the fused kernel of a checkout of ULTRA, at NBFNet's published width and rate.

Usage: python nbfnet.py CHECKOUT DATA SECONDS. It needs torch-geometric, ninja and a C++ compiler.
"""

import torch
import torch.nn.functional as F
from harness import DEVICE, GPU, learn, prepare, run

WIDTH, LAYERS, NEGATIVES, BATCH = 32, 6, 32, 64 if GPU else 8


def main(checkout, data, seconds):
    dataset = prepare(checkout, data)
    import torch_geometric
    from torch_geometric.data import Data
    from ultra import models, tasks

    torch_geometric.__version__ = torch_geometric.__version__.partition(".post")[0]  # it parses it

    edges, kinds = dataset.directed(dataset.train), 2 * dataset.relations
    graph = Data(edge_index=edges[:, ::2].T.contiguous(), edge_type=edges[:, 1].contiguous())
    graph.num_nodes, graph.num_relations = dataset.entities, kinds
    model = models.EntityNBFNet(WIDTH, [WIDTH] * LAYERS, short_cut=True, layer_norm=True).to(DEVICE)
    relations = torch.randn(kinds, WIDTH, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.Adam([relations, *model.parameters()], 5e-3)

    def logits(triples):
        return model(graph, relations.expand(len(triples), -1, -1), triples)

    def step():
        model.train()
        batch = dataset.train[torch.randint(len(dataset.train), (BATCH,))][:, [0, 2, 1]]
        found = logits(tasks.negative_sampling(graph, batch, NEGATIVES))
        right, wrong = found[:, 0], found[:, 1:]
        hard = (wrong.detach().softmax(1) * F.softplus(wrong)).sum(1)
        optimizer.zero_grad()
        (F.softplus(-right) + hard).mean().backward()
        optimizer.step()

    def scorer(subject, relation):
        model.eval()
        everyone = torch.arange(dataset.entities, device=DEVICE)
        columns = torch.broadcast_tensors(subject[:, None], everyone, relation[:, None])
        return logits(torch.stack(columns, 2))

    return learn(step, scorer, dataset, BATCH, seconds)


if __name__ == "__main__":
    run(main)
