import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, named_splits, write_triples

from kgrctl.errors import UserError
from kgrctl_stages.prep.splitting import hold_out, thin

triple = st.tuples(st.integers(0, 9), st.integers(0, 2), st.integers(0, 9))
graphs = st.sets(triple, min_size=1, max_size=80).map(lambda rows: np.array(sorted(rows)))


def names(triples):
    return set(triples[:, ::2].ravel()), set(triples[:, 1])


@given(graphs, st.integers(0, 99))
def test_training_covers_every_name_and_mirrors_stay_together(triples, seed):
    side = hold_out(triples, 2, 0.2, seed)
    assert names(triples[side == 0]) == names(triples)
    for (head, _, tail), own in zip(triples, side, strict=True):
        mirrors = (triples[:, 0] == tail) & (triples[:, 2] == head) & (head != tail)
        assert (side[mirrors] == own).all()


def test_a_split_has_the_asked_size_and_follows_the_seed():
    triples = np.array([(h, 0, t) for h in range(50) for t in range(50, 70)])
    assert np.bincount(hold_out(triples, 2, 0.1, 0)).tolist() == [800, 100, 100]
    assert (hold_out(triples, 2, 0.1, 0) != hold_out(triples, 2, 0.1, 1)).any()


def test_a_star_holds_nothing_out_and_training_says_so(cli, tmp_path):
    star = write_triples(tmp_path / "star.tsv", [("hub", "r", f"leaf{i}") for i in range(20)])
    result = cli("prep", star)
    assert (result["train"], result["valid"], result["test"]) == (20, 0, 0)
    assert "no validation triples" in cli.fails(f"train-mokgr {QUICK} --data star")


@given(graphs, st.integers(1, 99), st.integers(0, 99))
def test_thinning_is_exact_and_covers_or_gives_the_smallest_share(triples, percent, seed):
    try:
        kept = thin(triples, percent / 100, seed)
        assert len(kept) == percent * len(triples) // 100
    except UserError as error:
        smallest = float(re.findall(r"--keep ([\d.]+\d)", str(error))[-1])
        kept = thin(triples, smallest, seed)
        with pytest.raises(UserError):
            thin(triples, (len(kept) - 0.5) / len(triples), seed)
    assert names(triples[kept]) == names(triples)


def test_keep_drops_only_training_triples(cli, kin):
    whole, result = named_splits(cli("prep", kin)), cli("prep --keep 0.5", kin)
    half = named_splits(result)
    assert (result["name"], result["train"]) == ("kin@0.5", math.floor(len(whole["train"]) / 2))
    assert half["train"] < whole["train"]
    assert (half["valid"], half["test"]) == (whole["valid"], whole["test"])


@pytest.mark.usefixtures("mirror")
def test_a_tenth_of_freebase(cli):
    result = cli("prep fb15k237 --keep 0.1")
    assert (result["name"], result["train"], result["test"]) == ("fb15k237@0.1", 27211, 20466)
    assert result["profile"]["entities_not_in_train"] == 14541 - 14505
    assert cli("prep fb15k237@0.1")["cached"]
