"""A trained LR-GCN as a scorer."""

from __future__ import annotations

from functools import cached_property

from kgrctl.dataset import Dataset
from kgrctl.runtime import Runtime
from kgrctl.scoring import WEIGHTS, Explanation, read_tensors
from kgrctl.store import Artifact

from ..predictor.model import PredictorScorer
from ..predictor.task import restore
from ..walker.task import WalkerScorer, load


class SupportedScorer(PredictorScorer):
    """Scores come from the predictor alone. Its teacher's paths are offered as support."""

    def __init__(self, artifact: Artifact, dataset: Dataset, runtime: Runtime) -> None:
        super().__init__(restore(artifact, dataset))
        self.artifact, self.dataset, self.runtime = artifact, dataset, runtime

    @cached_property
    def walker(self) -> WalkerScorer:
        """With the rule weights that the M-step left."""
        walker = load(self.artifact.input("rl"), self.dataset, self.runtime)
        if walker.weights:
            learnt = read_tensors(self.artifact.path / WEIGHTS)["joint.rule_weights"]
            walker.weights.weights[:-1] = learnt
        return walker

    def explain(
        self, subject: int, relation: int, answers: list[int], count: int, hide: bool = False
    ) -> Explanation:
        found = self.walker.explain(subject, relation, answers, count, hide)
        return found._replace(carried_score=False)
