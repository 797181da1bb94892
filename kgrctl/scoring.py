"""For plug-ins: the interface to a trained model."""

from .inference.batches import BatchScorer, score, score_without
from .inference.card import Card
from .inference.scores import Scores, listing, with_background
from .inference.scoring import (
    CALIBRATION,
    WEIGHTS,
    Embedder,
    Explainer,
    Explanation,
    Hider,
    Scorer,
    Trail,
    as_shares,
    explains,
    load_own_scorer,
    load_scorer,
    read_curve,
    read_tensors,
    relation_rows,
    write_curve,
    write_tensors,
)

__all__ = [
    "CALIBRATION",
    "WEIGHTS",
    "BatchScorer",
    "Card",
    "Embedder",
    "Explainer",
    "Explanation",
    "Hider",
    "Scorer",
    "Scores",
    "Trail",
    "as_shares",
    "explains",
    "listing",
    "load_own_scorer",
    "load_scorer",
    "read_curve",
    "read_tensors",
    "relation_rows",
    "score",
    "score_without",
    "with_background",
    "write_curve",
    "write_tensors",
]
