"""Call a scorer on many queries. Ranking, answering and blending all come through here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import NotFinite, TooLarge
from ..kernels.contention import share_cores
from .scores import Scores

CELLS = {"cpu": 2**24, "cuda": 2**28}  # scores to hold at once


class BatchScorer(ABC):
    """A scorer that gives `Scores`, which may be sparse. It is also a `Scorer` and a `Hider`."""

    batch_size: int

    @abstractmethod
    def scores(self, rows: Tensor) -> Scores:
        """Each row is a query; or a directed triple, which is then hidden from its query."""

    def __call__(self, subject: Tensor, relation: Tensor) -> Tensor:
        return self.scores(torch.stack([subject, relation], 1)).dense()

    def without(self, triples: Tensor) -> Tensor:
        return self.scores(triples).dense()


def scores_of(scorer: Any, rows: Tensor) -> Scores:
    """`BatchScorer.scores`, from any scorer."""
    if isinstance(scorer, BatchScorer):
        return scorer.scores(rows)
    return Scores(scorer.without(rows) if rows.shape[1] == 3 else scorer(*rows.T.contiguous()))


def batch_size_for(width: int, most: int, device: torch.device) -> int:
    """How many queries to score at once, if each has so many scores."""
    return max(1, min(most, CELLS[device.type] // width))


def in_batches(
    scorers: list[Any],
    rows: Tensor,
    size: int | None = None,
    report: Callable[[float, int], None] = lambda fraction, count: None,
    turn: tuple[int, int] = (0, 1),
) -> Iterator[tuple[slice, list[Scores]]]:
    """Each batch of the rows, with every scorer's scores for it. They are all finite.

    A `turn` of (i, n) takes only the i-th of every n batches.
    """
    size = size or min(scorer.batch_size for scorer in scorers)
    for start in range(turn[0] * size, len(rows), turn[1] * size):
        for batch, found in _fitting(scorers, rows, start, min(start + size, len(rows))):
            if not all(scores.is_finite() for scores in found):
                raise NotFinite
            yield batch, found
            report(batch.stop / len(rows), batch.stop)


def distinct_queries(triples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The triples' distinct queries; each triple's query, ascending; and the triples' places.

    Queries of one relation stand together, since a model may share work among them.
    """
    stride = int(triples[:, 0].max()) + 1 if len(triples) else 1
    keys, query = torch.unique(triples[:, 1] * stride + triples[:, 0], return_inverse=True)
    query, order = query.sort(stable=True)
    return torch.stack([keys % stride, keys // stride], 1), query, order


def asking(query: Tensor, batch: slice) -> slice:
    """The stretch of an ascending list of queries that lies in a batch."""
    return slice(*torch.searchsorted(query, query.new_tensor([batch.start, batch.stop])).tolist())


def score(scorer: Any, subject: Tensor, relation: Tensor) -> Tensor:
    """[B, N] from any scorer, in halves if the batch does not fit."""
    return _table(scorer, torch.stack([subject, relation], 1))


def score_without(scorer: Any, triples: Tensor) -> Tensor:
    """`score` with each triple hidden from its query, for a scorer from `load_scorer`."""
    return _table(scorer, triples)


def _table(scorer: Any, rows: Tensor) -> Tensor:
    tables = [found.dense() for _, (found,) in _fitting([scorer], rows, 0, len(rows))]
    return tables[0] if len(tables) == 1 else torch.cat(tables)


def _fitting(
    scorers: list[Any], rows: Tensor, start: int, stop: int
) -> Iterator[tuple[slice, list[Scores]]]:
    """Score a batch, in halves if it does not fit."""
    share_cores()
    try:
        with torch.no_grad():
            found = [scores_of(scorer, rows[start:stop]) for scorer in scorers]
    except (TooLarge, torch.OutOfMemoryError):
        if stop - start == 1:
            raise TooLarge from None
        found = []
    if found:
        yield slice(start, stop), found
        return
    yield from _fitting(scorers, rows, start, middle := (start + stop + 1) // 2)
    yield from _fitting(scorers, rows, middle, stop)


def in_tiles(
    function: Callable[..., tuple[Tensor, ...]], *rows: Tensor, size: int | None = None
) -> tuple[Tensor, ...]:
    """Apply a row-wise function to padded tiles of one size.

    Matrix products round differently at different sizes, which would let a query's batch mates
    decide its near ties.
    """
    count, size = len(rows[0]), size or (2048 if rows[0].is_cuda else 128)
    padded = (F.pad(t, (0, 0) * (t.dim() - 1) + (0, -count % size)).split(size) for t in rows)
    results = [function(*tile) for tile in zip(*padded, strict=True)]
    return tuple((torch.cat(p) if len(p) > 1 else p[0])[:count] for p in zip(*results, strict=True))
