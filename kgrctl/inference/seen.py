"""Tell which triples a model has been trained on, so that it is never judged by them."""

from __future__ import annotations

import torch
from torch import Tensor

from ..graph.dataset import Dataset
from ..store import Artifact


def seen_by(model: Artifact, dataset: Dataset, triples: Tensor) -> Tensor:
    """Mark the held-out triples that the model or its ancestors trained on in another graph."""
    own = dataset.artifact and dataset.artifact.graph
    datasets = (each for each in model.lineage().values() if each.kind == "dataset")
    others = {each.graph: each for each in datasets if each.graph != own}
    seen = torch.zeros(len(triples), dtype=torch.bool)
    for other in others.values():
        trained, named = Dataset.load(other.verified(), torch.device("cpu")), dataset.named(triples)
        met = named.with_row_index().join(
            trained.named(trained.train), on=named.columns, how="semi"
        )
        seen[met["index"].to_list()] = True
    return seen.to(triples.device)
