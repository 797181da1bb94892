"""Rank the same test triples with the pretrained model, or with ULTRA's three-graph checkpoint.

Usage: python zero_shot.py DATA TRIPLES [CHECKOUT]. ULTRA needs what `nbfnet.py` does. Neither
system is charged for what it first counts in the graph.
"""

import torch
from harness import DEVICE, prepare, run, timed

import kgrctl
from kgrctl.graph.adjacency import shuffled
from kgrctl.ranking import rank
from kgrctl.runtime import Runtime
from kgrctl.scoring import load_scorer


def ultra(checkout, dataset):
    import torch_geometric
    from torch_geometric.data import Data
    from ultra import models, tasks

    torch_geometric.__version__ = torch_geometric.__version__.partition(".post")[0]  # it parses it
    edges = dataset.directed(dataset.train)
    graph = Data(edge_index=edges[:, ::2].T.contiguous(), edge_type=edges[:, 1].contiguous())
    graph.num_nodes, graph.num_relations = dataset.entities, 2 * dataset.relations
    graph = tasks.build_relation_graph(graph)
    shape = {"input_dim": 64, "hidden_dims": [64] * 6, "short_cut": True, "layer_norm": True}
    model = models.Ultra(*({"class": name} | shape for name in ("RelNBFNet", "EntityNBFNet")))
    model.load_state_dict(torch.load(f"{checkout}/ckpts/ultra_3g.pth", "cpu")["model"])
    model.to(DEVICE).eval()

    def scorer(subject, relation):
        """ULTRA takes a stored relation, and sees from a batch's shape which end is asked for."""
        everyone = torch.arange(dataset.entities, device=DEVICE)
        given, asked, kind = torch.broadcast_tensors(subject[:, None], everyone, relation[:, None])
        forward = kind < dataset.relations
        ends = given.where(forward, asked), asked.where(forward, given)
        return model(graph, torch.stack([*ends, kind % dataset.relations], 2))

    scorer.batch_size = 8
    return scorer


def main(data, triples, checkout=None):
    dataset = prepare(checkout, data)
    every, known = dataset.directed(dataset.test), dataset.known_answers
    sample = dataset.directed(dataset.test[shuffled(len(dataset.test))[: int(triples)]])
    if checkout:
        scorer, asked = ultra(checkout, dataset), sample
    else:  # it shares work among a relation's queries, so it is timed on the whole split
        model = kgrctl.run("fit-pretrained", data=data).artifact
        scorer, asked = load_scorer(model, dataset, Runtime.choose(), unaided=True), every
    rank(scorer, sample[:2], known)
    found = []
    seconds = timed(lambda: found.append(rank(scorer, asked, known)))
    ranks = found[0] if checkout else rank(scorer, sample, known)
    return {"mrr": ranks.metrics()["mrr"], "ranked": found[0].distinct / seconds}


if __name__ == "__main__":
    run(main)
