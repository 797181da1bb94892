"""A pruning expert: kgrctl train-mokgr --pruners score,quiet"""

from torch import Tensor

from kgrctl_stages.mokgr.pruners import Candidates


def quiet(candidates: Candidates) -> Tensor:
    """Prefer entities with few edges, whose paths say more than a hub's."""
    return -candidates.graph.ptr.diff()[candidates.nodes.entity]
