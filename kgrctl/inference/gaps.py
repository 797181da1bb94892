"""How many answers each query is likely to lack, judged by counting alone.

A query's *need* is the number of answers that it is expected to lack. Missing facts are taken to
resemble stored ones, so hiding a stored fact shows the state that a query is in when it lacks one.
If many persons have exactly one `lives_in` and few have none, then those few need one; and if
nobody has two, nobody needs a second. This is Robbins's empirical Bayes estimate, scaled by how
incomplete the relation is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..graph.dataset import Dataset

# The graph is assumed to lack this many facts for each validation triple: as many as were held out.
MISSING_PER_VALID = 2
USUAL_SHARE = 0.125  # validation triples per training triple, for a dataset that has none
EVIDENCE = 8  # an entity is judged by so many of its relations, the rarest
PARTNERS = 8  # for each relation, the relations that its holders most often lack
CHUNK = 2**17  # queries judged at once
BINS = 33  # of the number of answers, by its logarithm


def incompleteness(dataset: Dataset) -> NDArray:
    """For each directed relation, the facts assumed missing per stored one."""
    train, valid = (
        np.bincount(split[:, 1].cpu().numpy(), minlength=dataset.relations)
        for split in (dataset.train, dataset.valid)
    )
    overall = valid.sum() / train.sum() or USUAL_SHARE
    if not valid.any():
        return np.full(2 * dataset.relations, MISSING_PER_VALID * overall)
    return np.tile(MISSING_PER_VALID * (valid + 1) / (train + 1 / overall), 2)


class Gaps:
    """A query is a subject and a directed relation, packed as `subject * kinds + relation`."""

    def __init__(self, triples: NDArray, entities: int, incomplete: NDArray) -> None:
        self.entities, self.kinds, self.incomplete = entities, len(incomplete), incomplete
        head, relation, tail = triples.T
        loops, sizes = (
            np.bincount(r, minlength=self.kinds // 2) for r in (relation[head == tail], relation)
        )
        self.reflexive = np.tile((loops + 0.01) / (sizes + 1), 2)  # the share with head = tail
        keys = np.concatenate(
            [head * self.kinds + relation, tail * self.kinds + relation + self.kinds // 2]
        )
        self.held, answers = np.unique(keys, return_counts=True)
        self.answers = answers.astype(np.int32)
        del keys, answers
        subject, relation = np.divmod(self.held, self.kinds)
        self.degree = np.bincount(subject, self.answers, entities)
        self._count_further(relation)
        self._count_first(subject, relation)

    def _count_further(self, relation: NDArray) -> None:
        """For queries that have answers: how many more, by relation and by how many they have."""
        cells, size = relation * BINS, self.kinds * BINS
        self.having = np.bincount(cells + _bin(self.answers), minlength=size)
        self.one_short = np.bincount(cells + _bin(self.answers - 1), self.answers, size)

    def _count_first(self, subject: NDArray, relation: NDArray) -> None:
        """For queries that have none: how often the holders of each relation have one, or none."""
        from scipy import sparse  # a single query should not wait for this import

        shape, holders = (self.entities, self.kinds), np.bincount(relation, minlength=self.kinds)
        order = np.argsort(subject * self.kinds + holders.argsort().argsort()[relation])
        order = order[np.arange(len(order)) - subject.searchsorted(subject) < EVIDENCE]
        ones = np.ones(len(order), np.float32)
        self.evidence = sparse.csr_array((ones, (subject[order], relation[order])), shape)
        # One product counts both: the real part any answers, the imaginary part exactly one.
        marks = (1 + 1j * (self.answers == 1)).astype(np.complex64)
        both = (self.evidence.T @ sparse.csr_array((marks, (subject, relation)), shape)).tocsr()
        both.sort_indices()
        both = both.tocoo()
        self.pairs = np.append(both.row.astype(np.int64) * self.kinds + both.col, self.kinds**2)
        self.witnesses = np.bincount(relation[order], minlength=self.kinds)
        self.rare = 1 / (self.entities + self.witnesses)
        lacking = self.witnesses[both.row] - both.data.real
        single = both.data.imag + 0.1 * both.data.real
        self.suggests = np.append(single / (lacking + 1), 0)

    def count(self, queries: NDArray) -> NDArray:
        """How many answers each query has."""
        place = self.held.searchsorted(queries).clip(max=len(self.held) - 1)
        return np.where(self.held[place] == queries, self.answers[place], 0)

    def need(self, queries: NDArray, hidden: NDArray | int = 0) -> NDArray:
        """`hidden` says whether one of the query's stored answers is to count as absent."""
        relation, answers = queries % self.kinds, self.count(queries) - hidden
        cell = relation * BINS + _bin(answers)
        ratio = (self.one_short[cell] + 0.1 * answers) / (self.having[cell] + 1)
        ratio[answers == 0] = self._first(queries[answers == 0])
        return ratio * self.incomplete[relation]

    def _first(self, queries: NDArray) -> NDArray:
        """The geometric mean of what the subject's relations suggest, so that one can rule out."""
        subject, relation = np.divmod(queries, self.kinds)
        rows = self.evidence[subject].tocoo()
        other = rows.col != relation[rows.row]
        query, held = rows.row[other], rows.col[other].astype(np.int64)
        place = self.pairs.searchsorted(wanted := held * self.kinds + relation[query])
        found = np.where(self.pairs[place] == wanted, self.suggests[place], 0) + self.rare[held]
        count = np.bincount(query, minlength=len(queries))
        mean = np.bincount(query, np.log(found), len(queries)) / count.clip(min=1)
        return np.where(count > 0, np.exp(mean), 1 / self.kinds)

    def neediest(
        self, relation: int | None, count: int, allowed: Callable[[NDArray], NDArray]
    ) -> NDArray:
        """The allowed queries with most need: of any relation, or of one in either direction."""
        best, needs = np.empty(0, np.int64), np.empty(0)
        for plausible in self._plausible(relation):
            queries = plausible[allowed(plausible)]
            best, needs = np.append(best, queries), np.append(needs, self.need(queries))
            # Of alike subjects, the one with more edges gives the model more to go by.
            merit = needs * (1 + 1e-6 * np.log1p(self.degree[best // self.kinds]))
            order = np.argsort(-merit, kind="stable")[:count]
            best, needs = best[order], needs[order]
        return best

    def _plausible(self, relation: int | None) -> Iterator[NDArray]:
        """Each entity's own relations, and those that its evidence suggests most; in chunks."""
        from scipy import sparse

        if relation is None:
            held, suggested = np.divmod(self.pairs[:-1], self.kinds)
            merit = self.suggests[:-1] * self.incomplete[suggested] * (held != suggested)
            best = np.lexsort((-merit, held))
            best = best[np.arange(len(best)) - held.searchsorted(held) < PARTNERS]
            entries = np.ones(len(best), np.float32), (held[best], suggested[best])
            partners = sparse.csr_array(entries, (self.kinds, self.kinds))
        step = CHUNK // PARTNERS
        for start in range(0, self.entities, step):
            if relation is not None:
                subject = np.arange(start, min(start + step, self.entities))[:, None]
                yield (subject * self.kinds + [relation, relation + self.kinds // 2]).ravel()
                continue
            found = (self.evidence[start : start + step] @ partners).tocoo()
            first, last = self.held.searchsorted([start * self.kinds, (start + step) * self.kinds])
            keys = (found.row.astype(np.int64) + start) * self.kinds + found.col
            yield np.union1d(keys, self.held[first:last])

    def pool(self, without: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Queries drawn from all that one might ask; how many each stands for; and its worth.

        Needy ones are worth more, since their answers get listed.
        """
        draw, total = np.random.default_rng(0), self.entities * self.kinds
        others = draw.choice(total, min(total, 4 * CHUNK), replace=False)
        others, spread = others[self.count(others) == 0], total / len(others)
        held = self.held
        if len(held) > 4 * CHUNK:
            held = held[np.sort(draw.choice(len(held), 4 * CHUNK, replace=False))]
        queries = np.concatenate([held, others])
        weight = np.repeat([len(self.held) / len(held), spread], [len(held), len(others)])
        wanted = ~np.isin(queries, without)
        queries, weight = queries[wanted], weight[wanted]
        chunks = np.array_split(queries, len(queries) // CHUNK + 1)
        worth = weight * np.concatenate([self.need(chunk) for chunk in chunks]).clip(max=4) ** 0.75
        order = np.lexsort((worth, queries % self.kinds))  # sorting them again is then quick
        return queries[order], weight[order], worth[order]


def spread_sample(worth: NDArray, stratum: NDArray, size: int) -> tuple[NDArray, NDArray]:
    """About `size` places drawn in proportion to their worth, and one over each one's chance.

    They are evenly spaced within each stratum, in order of worth, so that chance matters little.
    """
    chance = np.ones(len(worth))
    if size < len(worth):
        scale = size / worth.sum()
        for _ in range(20):  # what the sure places cannot take goes to the others
            scale *= size / (chance := np.minimum(scale * worth, 1)).sum()
    order = np.lexsort((worth, stratum))
    chosen = order[np.diff(np.floor(chance[order].cumsum() + 0.5), prepend=0) > 0]
    return chosen, 1 / chance[chosen]


def _bin(answers: NDArray) -> NDArray:
    """0, 1, 2 to 3, 4 to 7, and so on."""
    return np.frexp(answers)[1]
