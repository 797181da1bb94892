"""Users' own datasets.toml."""

import tarfile
from pathlib import Path

import pytest
from support import ROOT, named_splits, write_triples

ENTRY = '[mine]\n[[mine.files]]\nurl = "kin.tsv"\nsplit = "train"\n'


def test_a_registered_file_is_read_as_the_file_is_and_edits_are_noticed(cli, kin, monkeypatch):
    Path("datasets.toml").write_text(ENTRY)
    first = cli("prep mine")
    assert named_splits(first) == named_splits(cli("prep", kin))
    assert cli("prep mine@0.5")["train"] < first["train"]
    monkeypatch.setenv("KGRCTL_DATASETS", str(Path("datasets.toml").resolve()))
    monkeypatch.chdir(cli.workspace)
    assert cli("prep mine")["cached"]
    kin.write_text(kin.read_text() + "a\tb\tc\n")
    assert cli("prep mine")["entities"] == first["entities"] + 2


def test_an_archive_with_its_own_layout_loses_its_leaks(cli, tmp_path):
    rows = [("a", "b", "r"), ("b", "c", "r"), ("c", "a", "r")]
    with tarfile.open("graph.tgz", "w:gz") as archive:
        for name, part in {"x": rows, "y": [rows[0], ("a", "c", "r")]}.items():
            archive.add(write_triples(tmp_path / name, part), f"inner/{name}.txt")
    members = '{ train = "inner/x.txt", test = "inner/y.txt" }'
    text = '[mine]\ncolumns = "head,tail,relation"\n'
    text += f'files = [{{ url = "graph.tgz", members = {members} }}]'
    Path("datasets.toml").write_text(text)
    assert named_splits(cli("prep mine"))["test"] == {("a", "r", "c")}
    Path("datasets.toml").write_text(text.replace("y.txt", "z.txt"))
    assert "inner/z.txt" in cli.fails("prep mine")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[mine", "not valid"),
        ("mine = 3", "'files' was expected"),
        (ENTRY.replace("split", "spilt"), "unknown key 'spilt'"),
        (ENTRY.replace("train", "dev"), "must include train"),
        (ENTRY + 'name = "../out"', "plain file name"),
        (ENTRY + 'sha256 = "0"', "sha256"),
        (ENTRY.replace("[mine]", "[mine]\nentities = 3"), "3 were expected"),
        (ENTRY.replace("kin.tsv", "gone.tsv"), "gone.tsv"),
    ],
)
def test_refusals(cli, kin, text, cause):
    Path("datasets.toml").write_text(text)
    assert cause in cli.fails("prep mine")


def test_published_names_cannot_be_redefined_and_other_entries_do_no_harm(cli, kin, mirror):
    Path("datasets.toml").write_text(ENTRY.replace("mine", "umls") + "[other]\nanything = 1")
    assert "published" in cli.fails("prep umls")
    assert cli("prep", kin)["train"]
    Path("datasets.toml").write_text((ROOT / "datasets.toml").read_text())
    assert cli("prep umls")["entities"] == 135
