import math
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, as_csv, named_splits, save, write_triples

from kgrctl.errors import UserError
from kgrctl_stages.prep.splitting import hold_out, hold_out_latest, name_hashes, thin

triple = st.tuples(st.integers(0, 9), st.integers(0, 2), st.integers(0, 9))
graphs = st.sets(triple, min_size=1, max_size=80).map(lambda rows: np.array(sorted(rows)))


def names(triples):
    return set(triples[:, ::2].ravel()), set(triples[:, 1])


def split(triples, share, seed=0):
    counts = triples[:, ::2].max() + 1, triples[:, 1].max() + 1
    hashes = (
        name_hashes(pl.Series([f"{k}{i}" for i in range(n)]), seed)
        for k, n in zip("er", counts, strict=True)
    )
    return hold_out(triples, *hashes, splits=2, share=share)


def random_pairs(count, entities, seed=0):
    return np.unique(np.random.default_rng(seed).integers(0, entities, (count, 2)), axis=0)


@given(graphs, st.integers(0, 99))
def test_training_covers_every_name_and_mirrors_stay_together(triples, seed):
    side = split(triples, 0.2, seed)
    assert names(triples[side == 0]) == names(triples)
    for (head, _, tail), own in zip(triples, side, strict=True):
        mirrors = (triples[:, 0] == tail) & (triples[:, 2] == head) & (head != tail)
        assert (side[mirrors] == own).all()


def test_a_split_has_the_asked_size_and_follows_the_seed():
    triples = np.array([(h, 0, t) for h in range(50) for t in range(50, 70)])
    assert np.bincount(split(triples, 0.1)).tolist() == pytest.approx([800, 100, 100], abs=30)
    assert (split(triples, 0.1) != split(triples, 0.1, 1)).any()
    assert not split(triples, 0).any()


def test_the_hash_of_a_name_never_changes():
    """Users' test sets depend on it."""
    assert name_hashes(pl.Series(["ana", "Zoë"]), 0).tolist() == [
        4715970299920125620,
        17752440672838975474,
    ]


@pytest.mark.parametrize(("size", "added"), [(100_000, 1), (100_000, 5000), (300_000, 1)])
def test_next_weeks_export_keeps_its_test_set(size, added):
    draw = np.random.default_rng(0)
    later = draw.permutation(np.unique(draw.integers(0, [9000, 9, 9000], (size, 3)), axis=0))
    before, after = split(later[added:], 0.1) == 2, split(later, 0.1)[added:] == 2
    assert 9000 < before.sum() <= 20_000
    assert (before & after).sum() > 0.999 * before.sum()


def test_the_split_goes_by_names_not_by_ids(cli):
    rows = [(f"e{a}", "r", f"e{b}") for a, b in random_pairs(2000, 200)]
    first = named_splits(cli("prep", write_triples(Path("x.tsv"), rows)))
    second = named_splits(cli("prep", write_triples(Path("x.tsv"), [*rows, ("a", "a", "e1")])))
    assert first["test"] == second["test"]


@pytest.mark.parametrize("repeated", [1, 0.6])
def test_near_duplicate_relations_stay_on_one_side(repeated):
    pairs = random_pairs(3000, 500)
    copies = pairs[: int(repeated * len(pairs))]
    others = np.concatenate([random_pairs(3000, 500, seed=1), pairs[:300]])
    parts = [np.insert(rows, 1, r, axis=1) for r, rows in enumerate([pairs, copies, others])]
    born_in, birth_place, unrelated = np.split(
        split(np.concatenate(parts), 0.1), np.cumsum([len(pairs), len(copies)])
    )
    assert (born_in[: len(copies)] == birth_place).all()
    assert (birth_place == 2).sum() > 100
    assert (born_in[:300] != unrelated[-300:]).sum() > 30  # these are no duplicates


@given(graphs, st.integers(0, 99))
def test_nothing_later_than_the_cut_is_trained_on(triples, seed):
    when = np.random.default_rng(seed).integers(2000, 2010, len(triples))
    side = hold_out_latest(triples, when, 2, 0.2)
    assert when[side == 0].max() < when[side != 0].min(initial=9999)
    assert when[side == 1].max(initial=0) < when[side == 2].min(initial=9999)


def test_a_late_fact_that_training_gives_away_is_known_but_not_ranked(cli):
    rows = [(f"p{i}", "parent", f"p{i + 1}", 2000 + i) for i in range(20)]
    rows += [(t, "child", h, 2030 if i == 0 else year) for i, (h, _, t, year) in enumerate(rows)]
    path = save("x.csv", as_csv([("head", "relation", "tail", "year"), *rows]))
    splits = named_splits(cli("prep --split-by year", path))
    assert splits["unranked"] == {("p1", "child", "p0")}
    assert sum(map(len, splits.values())) == 40
    cli(f"train-mokgr {QUICK} --data x")
    assert cli("predict --data x --head p1 --relation child --tail p0")["answers"][0]["known"]


@pytest.mark.parametrize(
    "flags", ["--split-by 4", "--split-by day --columns head,relation,tail,day"]
)
def test_times_in_any_zone_without_a_header(cli, flags):
    times = ["2024-01-31T10:00:00Z", "2024-01-31 09:30:00-01:00", "2024-01-31T15:45+05:30"]
    rows = [(f"e{i}", "meets", f"e{i + 1}", time) for i, time in enumerate(times)]
    splits = named_splits(cli(f"prep {flags}", write_triples(Path("x.tsv"), rows)))
    assert [splits[x] for x in ("train", "valid", "test")] == [{rows[i][:3]} for i in (0, 2, 1)]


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
