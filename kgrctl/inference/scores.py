"""A batch's scores for every entity, and what ranking and answering ask of them.

`Scores` holds a [B, N] table, and is the specification. `SparseScores` gives the same results from
the entities that each query reached, and one *background* score for each class of the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor

from ..graph.adjacency import locate, sorted_distinct
from ..graph.frontier import Nodes
from ..graph.grouped import first_of_each
from ..graph.padding import ranges
from ..graph.profiles import Classes
from ..graph.types import Types

COMPARISONS = 2**22  # scores compared at once
# Up to so many entities, a pass over all of them is faster than sorting the reached ones.
FEW_ENTITIES = {"cpu": 2**15, "cuda": 2**17}


class Scores:
    """Higher is better. An entity that is excluded takes no further part in any result."""

    def __init__(self, table: Tensor) -> None:
        self.table, self.entities = table, table.shape[1]

    def __len__(self) -> int:
        return len(self.table)

    def dense(self) -> Tensor:
        """[B, N], with minus infinity for excluded entities. It may be the table itself."""
        return self.table

    def at(self, query: Tensor, entity: Tensor) -> Tensor:
        """The arguments broadcast."""
        return self.table[query, entity]

    def exclude(self, query: Tensor, entity: Tensor) -> None:
        self.table[query, entity] = -torch.inf

    def of_types(self, types: Types, relation: Tensor) -> Scores:
        """Exclude the entities whose types cannot answer each query's relation. Ask before
        excluding anything else, and use the result from then on."""
        possible = types.answering(relation).to(self.table.device)
        self.table.masked_fill_(~possible[:, types.kind], -torch.inf)
        return self

    def is_finite(self) -> bool:
        """Ask before excluding anything."""
        return bool(torch.stack(self.table.aminmax()).isfinite().all())

    def mean(self) -> Tensor:
        """Each query's mean over all entities. Ask before excluding anything."""
        return self.table.mean(1)

    def log_sum_exp(self) -> Tensor:
        """The floor keeps a CPU from slowing down on numbers that underflow."""
        peak = self.table.amax(1).nan_to_num(neginf=0)
        terms = (self.table - peak[:, None]).clamp_(min=-80).exp_()
        return self._total(terms, slice(None)).double().log() + peak

    def count(self, query: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
        """For each pair, how many of the query's entities exceed the score, and equal it."""
        step, found = max(1, COMPARISONS // self.table.shape[1]), []
        for rows, wanted in zip(query.split(step), score[:, None].split(step), strict=True):
            table = self.table.index_select(0, rows)
            # Summing floats is several times as fast as summing booleans, and exact below 2**24.
            flags = torch.empty_like(table, dtype=_counting_type(table.shape[1]))
            tests = torch.gt, torch.eq
            found.append([self._total(test(table, wanted, out=flags), rows) for test in tests])
        above, equal = (torch.cat(counts).long() for counts in zip(*found, strict=True))
        return above, equal

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """The queries and entities of each query's k best, in order. Ties go to the lower id."""
        table, k = self.table, min(k, self.table.shape[1])
        if k == 1:
            values, entity = table.max(1)
            return (rows := values.isfinite().nonzero()[:, 0]), entity[rows]
        values, columns = table.topk(min(k + 1, table.shape[1]))
        if values.shape[1] > k:  # topk breaks a tie at the cut in no set order
            cut = values[:, k]
            for row in ((values[:, k - 1] == cut) & cut.isfinite()).nonzero()[:, 0]:
                above = int((values[row] > cut[row]).sum())
                columns[row, above:k] = (table[row] == cut[row]).nonzero()[: k - above, 0]
        columns, by_id = columns[:, :k].sort()
        values, order = values.gather(1, by_id).sort(descending=True, stable=True)
        row, place = values.isfinite().nonzero(as_tuple=True)
        return row, columns.gather(1, order)[row, place]

    def with_floor(self, gap: float) -> Scores:
        """Raise each query's lowest score, in place, to at most `gap` below its next."""
        table, absent = self.table, self.table == -torch.inf
        lowest = table.masked_fill(absent, torch.inf).amin(1, keepdim=True)
        following = table.where(table > lowest, torch.inf).amin(1, keepdim=True)
        floor = (following - gap).nan_to_num(posinf=-torch.inf)
        table.clamp_(min=floor).masked_fill_(absent, -torch.inf)
        return self

    def _total(self, terms: Tensor, rows: Tensor | slice) -> Tensor:
        """Sum a term for each column over the entities. It may overwrite the terms."""
        return terms.sum(1)


class SparseScores(Scores):
    """The table has a column for each class, then one for each listed entity.

    `counts` says how many entities each cell stands for. An empty one is minus infinity.
    """

    def __init__(self, classes: Classes, background: Tensor, entity: Tensor, score: Tensor) -> None:
        """`background` is [B, classes]. `entity` and `score` are [B, W]; entity N is padding."""
        self.listed, order = entity.sort(dim=1)
        super().__init__(torch.cat([background, score.gather(1, order)], 1))
        self.classes, self.entities = classes, len(classes.of_entity)
        real = self.listed < self.entities
        self.finite = super().is_finite()
        sizes = classes.sizes.to(_counting_type(self.entities))
        self.counts = torch.empty_like(self.table, dtype=sizes.dtype)
        self.counts[:, : len(classes)], self.counts[:, len(classes) :] = sizes, real
        of_listed = classes.of_entity.take(self.listed.clamp(max=self.entities - 1))
        self.counts.scatter_add_(1, of_listed, -real.to(sizes))
        emptied = self.counts.gather(1, of_listed) == 0
        self.table.scatter_(
            1, of_listed, self.table.gather(1, of_listed).masked_fill_(emptied, -torch.inf)
        )
        self.table[:, len(classes) :].masked_fill_(~real, -torch.inf)
        # A key is a place in a flat [B, N + 1] table.
        every = torch.arange(len(self), device=entity.device)[:, None]
        self._keys, self._excluded = (
            self._key(every, self.listed).flatten(),
            entity.new_full((1,), -1),
        )

    def _key(self, query: Tensor, entity: Tensor) -> Tensor:
        return entity.add(query, alpha=self.entities + 1)

    def _cell(self, query: Tensor, entity: Tensor) -> Tensor:
        place, listed = locate(self._keys, self._key(query, entity))
        own = place % self.listed.shape[1] + len(self.classes)
        return own.where(listed, self.classes.of_entity[entity]) + query * self.table.shape[1]

    def dense(self) -> Tensor:
        classes = len(self.classes)
        table = _spread_out(self.classes, self.table, self.listed, self.table[:, classes:])
        gone = self._excluded[1:]
        table[gone // (self.entities + 1), gone % (self.entities + 1)] = -torch.inf
        return table

    def at(self, query: Tensor, entity: Tensor) -> Tensor:
        _, gone = locate(self._excluded, self._key(query, entity))
        return self.table.take(self._cell(query, entity)).masked_fill_(gone, -torch.inf)

    def exclude(self, query: Tensor, entity: Tensor) -> None:
        keys = sorted_distinct(self._key(query, entity))
        keys = keys[~locate(self._excluded, keys)[1]]
        self._excluded = sorted_distinct(torch.cat([self._excluded, keys]))
        cells, counts = (
            self._cell(keys // (self.entities + 1), keys % (self.entities + 1)),
            self.counts.view(-1),
        )
        counts.index_add_(0, cells, counts.new_full(cells.shape, -1))
        self.table.view(-1)[cells[counts.take(cells) == 0]] = -torch.inf

    def of_types(self, types: Types, relation: Tensor) -> Scores:
        (finer, origin, kind), found = types.refine(self.classes), self
        if finer is not self.classes:
            listed = self.listed, self.table[:, len(self.classes) :]
            found = SparseScores(finer, self.table[:, origin], *listed)
        possible = types.answering(relation).to(kind.device)[:, kind]
        own = finer.of_entity.take(self.listed.clamp(max=self.entities - 1))
        found.table.masked_fill_(~torch.cat([possible, possible.gather(1, own)], 1), -torch.inf)
        return found

    def is_finite(self) -> bool:
        return self.finite

    def mean(self) -> Tensor:
        return self._total(self.table.nan_to_num(neginf=0), slice(None)) / self.entities

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        table, classes, k = self.table, self.classes, min(k, self.entities)
        cut = (
            table.amax(1, keepdim=True) if k == 1 else table.topk(min(k, table.shape[1]))[0][:, -1:]
        )
        query, column = (table >= cut.clamp(min=torch.finfo(cut.dtype).min)).nonzero(as_tuple=True)
        own = column >= len(classes)
        listed = query[own], self.listed[query[own], column[own] - len(classes)]
        # A class's first k members that are still its own lie among so many.
        query, column = query[~own], column[~own]
        sizes = classes.sizes[column]
        enough = sizes.minimum(sizes - self.counts[query, column].long() + k)
        owner, place = ranges(classes.ptr[column], enough)
        query, entity = query[owner], classes.members[place]
        unlisted = ~locate(self._keys, self._key(query, entity))[1]
        query, entity = (
            torch.cat([a, b[unlisted]]) for a, b in zip(listed, (query, entity), strict=True)
        )
        by_id = entity.argsort(stable=True)
        query, entity = query[by_id], entity[by_id]
        score = self.at(query, entity)
        best = first_of_each(query, score, k)
        best = best[score[best].isfinite()]
        return query[best], entity[best]

    def _total(self, terms: Tensor, rows: Tensor | slice) -> Tensor:
        counts = self.counts[rows]
        terms, classes = terms.to(counts.dtype).mul_(counts), len(self.classes)
        # The listed part is padded to its batch mates' width, which must not change the rounding.
        return terms[:, :classes].sum(1) + terms[:, classes:].sum(1, dtype=torch.float64)


def with_background(classes: Classes, background: Tensor, entity: Tensor, score: Tensor) -> Scores:
    """`SparseScores`, or on a small graph the same as a table."""
    if len(classes.of_entity) > FEW_ENTITIES[entity.device.type]:
        return SparseScores(classes, background, entity, score)
    return Scores(_spread_out(classes, background, entity, score))


def listing(cells: Tensor, score: Tensor, queries: int, entities: int) -> tuple[Tensor, Tensor]:
    """`entity` and `score` for `with_background`, from ascending places in a flat [B, N] table."""
    nodes = Nodes.of_cells(cells, queries, entities)
    shape, where = (queries, max(int(nodes.counts.max()), 1)), (nodes.query, nodes.place)
    entity = cells.new_full(shape, entities).index_put_(where, nodes.entity)
    return entity, score.new_zeros(shape).index_put_(where, score)


def weighted_sum(parts: Sequence[Scores], weights: Sequence[Tensor]) -> Scores:
    """Each part has a weight for each query. It is sparse if the parts' classes allow."""

    def total(of_part: Callable[..., Tensor], query: Tensor) -> Tensor:
        terms = (of_part(part) * w[query] for part, w in zip(parts, weights, strict=True))
        return reduce(torch.add, terms)

    every = torch.arange(len(parts[0]), device=parts[0].table.device)[:, None]
    sparse = [part for part in parts if isinstance(part, SparseScores)]
    finest = max((part.classes for part in sparse), key=len, default=None)
    alike = [part for part in sparse if part.classes is finest or len(part.classes) == 1]
    if finest is None or len(alike) < len(parts):
        return Scores(total(lambda part: part.dense(), every))
    entities = len(finest.of_entity)
    cells = [(every * entities + part.listed)[part.listed < entities] for part in sparse]
    union = sorted_distinct(torch.cat(cells))
    query, entity = union // entities, union % entities
    listed = listing(union, total(lambda part: part.at(query, entity), query), len(every), entities)
    # A class that one part lists whole is listed whole here too, so its score does not matter.
    background = total(lambda part: part.table[:, : len(part.classes)].nan_to_num(neginf=0), every)
    found = SparseScores(finest, background, *listed)
    found.finite &= all(part.finite for part in sparse)
    return found


def _spread_out(classes: Classes, background: Tensor, entity: Tensor, score: Tensor) -> Tensor:
    """Padding writes its row's first entity once more."""
    table = background.gather(1, classes.of_entity.expand(len(entity), -1))
    real = entity < table.shape[1]
    first = entity[:, :1].where(real[:, :1], 0)
    again = score[:, :1].where(real[:, :1], table[:, :1])
    return table.scatter_(1, entity.where(real, first), score.where(real, again))


def _counting_type(largest: int) -> torch.dtype:
    return torch.float32 if largest < 2**24 else torch.float64
