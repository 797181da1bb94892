"""A pretrained model that is bound to a graph."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.graph.hiding import fold_of
from kgrctl.inference.batches import batch_size_for
from kgrctl.kernels import View
from kgrctl.rules.mining import SUGGESTED
from kgrctl.rules.paths import ground
from kgrctl.runtime import Runtime
from kgrctl.scoring import (
    WEIGHTS,
    BatchScorer,
    Explanation,
    Scores,
    Trail,
    as_shares,
    read_tensors,
    with_background,
)
from kgrctl.store import Artifact

from ..explain import explain
from ..listing import Outcome
from ..scorer import BUDGETED_BATCH
from .attributes import Attributes
from .encoder import Questions
from .knowledge import Knowledge
from .model import CountedContext, Pretrained

KEPT_BYTES = 2**28  # of encoded questions
OTHER_PATHS = 0.05  # the strength of all that follow no rule, as if it were a confidence


class PretrainedScorer(BatchScorer):
    """A stored fact is judged by the statistics and rules of the graph less that fact's fold."""

    def __init__(
        self, model: Pretrained, graph: Dataset | Attributes, memory: float = torch.inf
    ) -> None:
        self.attributes = graph if isinstance(graph, Attributes) else Attributes(graph, [])
        self.model, self.memory = model.eval(), memory
        self.dataset = dataset = self.attributes.linked
        self._read = model.read(self.attributes)
        self._contexts: dict[int | None, CountedContext] = {}
        self._questions: dict[tuple[int | None, int], Questions] = {}
        # At worst, every query of a batch asks for another relation.
        rows = len(dataset.profiles) // 4 + dataset.relations * model.config.max_length
        most = BUDGETED_BATCH[dataset.device.type]
        self.batch_size = batch_size_for(rows * model.config.width, most, dataset.device)
        self.context(None)

    def context(self, fold: int | None) -> CountedContext:
        if fold not in self._contexts:
            known, graph = Knowledge.of(self.dataset, fold), self.dataset.graph
            ask = partial(self._question, fold)
            self._contexts[fold] = CountedContext(
                graph,
                known.profiles,
                memory=self.memory,
                known=known,
                questions=ask,
                **self._read,
            )
        return self._contexts[fold]

    def _question(self, fold: int | None, relation: int) -> Questions:
        """One at a time, so that batch mates cannot change the rounding. The last few are kept."""
        kept = self._questions
        if not (found := kept.pop((fold, relation), None)):
            asked, encoder = (
                torch.tensor([relation], device=self.dataset.device),
                self.model.encoder,
            )
            found = encoder(self.context(fold).known, asked)
            found = encoder.with_profiles(found, self.dataset.profiles)
            for key in list(kept)[: max(len(kept) - KEPT_BYTES // found.bytes, 0)]:
                kept.pop(key, None)
        kept[fold, relation] = found
        return found

    @torch.no_grad()
    def reason(self, rows: Tensor, fold: int | None, trace: bool = False) -> Outcome:
        view = View.of(self.dataset.graph, rows)
        return self.model(self.context(fold), view, *rows.T[:2].contiguous(), trace)

    def scores(self, rows: Tensor) -> Scores:
        classes, rows = self.dataset.profiles, self.attributes.widened(rows)
        if rows.shape[1] == 2:
            found = self.reason(rows, None)
            return with_background(classes, found.background, found.entity, found.scores)
        folds, order = fold_of(rows).sort(stable=True)
        parts = [self.reason(rows[order[folds == f]], f) for f in folds.unique().tolist()]
        width, nobody = max(part.entity.shape[1] for part in parts), self.dataset.entities
        fields = (
            [part.background for part in parts],
            [F.pad(x.entity, (0, width - x.entity.shape[1]), value=nobody) for x in parts],
            [F.pad(x.scores, (0, width - x.scores.shape[1])) for x in parts],
        )
        return with_background(classes, *(torch.cat(each)[order.argsort()] for each in fields))

    @torch.no_grad()
    def embeddings(self) -> tuple[Tensor, Tensor]:
        """A relation's vector is the one that it has when asked. An entity's is the sum over its
        profile of what each relation adds, averaged over all that may be asked."""
        known, kinds = self.context(None).known, 2 * self.attributes.plain.relations
        own = torch.arange(kinds, device=self.dataset.device)
        asked, added = list[Tensor](), torch.zeros((), device=self.dataset.device)
        for some in (
            self.attributes.widened(own[:, None].expand(-1, 2))[:, 1].contiguous().split(16)
        ):
            found = self.model.encoder(known, some)
            asked, added = [*asked, found.asked], added + found.by_relation.sum(0) / kinds
        index = known.profiles
        return self.model.node_kernels.profile_sums(index, index.of_entity, added), torch.cat(asked)

    @torch.no_grad()
    def explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        """The paths of the rules that suggest an answer, and others that carried messages to it."""
        row = self.dataset.train.new_tensor([[subject, relation, *answers[:hide]]])
        row = self.attributes.widened(row)
        relation, fold = int(row[0, 1]), int(fold_of(row)) if hide else None
        found = explain(self.reason(row, fold, trace=True), self.model.config, answers, count)
        known, hidden = self.context(fold).known, View.of(self.dataset.graph, row).hidden.cpu()
        confidence, support = known.rules.confidence, known.rules.tallies[:, SUGGESTED]

        def with_rules(answer: int, others: list[Trail]) -> list[Trail]:
            trails = []
            for rule, steps in ground(
                known.graph, known.rules, (subject, relation, answer), hidden
            ):
                notes = {"confidence": float(confidence[rule]), "support": int(support[rule])}
                trails.append(Trail(steps, notes["confidence"], notes))
            ruled = [trail.steps for trail in trails]
            trails += [t for t in as_shares(others, OTHER_PATHS) if t.steps not in ruled]
            best = sorted(trails, key=lambda trail: -trail.weight)[:count]
            return [t._replace(steps=list(map(self.attributes.narrowed, t.steps))) for t in best]

        return found._replace(trails=list(map(with_rules, answers, found.trails)))


def load(artifact: Artifact, dataset: Dataset, runtime: Runtime) -> PretrainedScorer:
    model = Pretrained.of(read_tensors(artifact.path / WEIGHTS), runtime.kernels)
    return PretrainedScorer(model.to(runtime.device), dataset, runtime.memory())
