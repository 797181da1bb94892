import re
import shutil
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import polars as pl
import pytest
from support import QUICK, random_dataset, write_triples

from kgrctl.graph.distances import FARTHEST, hops
from kgrctl_stages.commands.demo import family_tree

NASTY = ["=1+1", "<script>document.title='run'</script>", '"><img src=x onerror=alert(1)>', "$x^$"]


@pytest.mark.parametrize("seed", range(3))
def test_hops_are_shortest_paths(seed):
    dataset = random_dataset(entities=90, sizes=(90, 150, 1), seed=seed)
    graph = nx.Graph(dataset.train[:, ::2].tolist())
    graph.add_nodes_from(range(90))
    near = dict(nx.all_pairs_shortest_path_length(graph, FARTHEST))
    expected = [max(1, near[h].get(t, FARTHEST + 1)) for h, _, t in dataset.valid.tolist()]
    assert hops(dataset.train.numpy(), dataset.valid.numpy(), 90).tolist() == expected


def test_the_tables_agree_with_eval(trained):
    found = trained("report --data kin --tables arrow")
    tables = {name: pl.read_ipc(path) for name, path in found["tables"].items()}
    expected = {"learning", "experts", "calibration", "rules-rl", "heatmap-mokgr", "heatmap-lrgcn"}
    assert tables.keys() >= expected
    for model in found["models"]:
        ranked = trained("eval --data kin --model", model)
        assert ranked["cached"]
        assert tables["metrics"].filter(system=model)["mrr"].item() == ranked["mrr"]
        assert tables["directions"][f"{model} MRR"][0] == pytest.approx(ranked["head"]["mrr"])
        for name in ("directions", "degrees", "distances", "relations"):
            mean = np.average(tables[name][f"{model} MRR"], weights=tables[name]["queries"])
            assert (mean, tables[name]["queries"].sum()) == (
                pytest.approx(ranked["mrr"]),
                ranked["queries"],
            )
    sums = tables["heatmap-mokgr"].group_by("asked").agg(pl.col("share").sum())["share"]
    assert sums.to_list() == pytest.approx([1] * len(sums))


def test_published_figures_and_the_sparsity_series(cli, mirror):
    for data in ("umls", "umls@0.5"):
        cli(f"pretrain-gnn --data {data} --gpus 0 --epochs 0.5")
        cli(f"pretrain-gnn --data {data} --gpus 0 --epochs 0.1 --name brief")
    tables = {k: pl.read_csv(v) for k, v in cli("report --data umls")["tables"].items()}
    assert tables["metrics"].filter(system="MoKGR")["mrr"].item() == 0.978
    mrr = [cli("eval --data umls@0.5 --model", name)["mrr"] for name in ("brief", "gnn")]
    gain = tables["sparsity"].filter(dataset="umls@0.5", model="brief")["gain"].item()
    assert gain == pytest.approx(mrr[0] / mrr[1] - 1)
    valid = cli("report --data umls --split valid")["tables"]["metrics"]
    assert set(pl.read_csv(valid)["source"]) == {"measured"}


def test_it_never_trains_and_replaces_only_its_own_page(trained, kin):
    assert trained("report --explained 2 --data", shutil.copy(kin, "new.tsv"))["models"] == [
        "pretrained"
    ]
    Path("mine.html").write_text("<p>mine")
    assert "exists already" in trained.fails("report --data kin --output mine.html")
    for _ in range(2):
        assert trained("report --data kin --model gnn --output a.html")["models"] == ["gnn"]


def test_labels_added_later_keep_the_models_and_name_the_relations(trained):
    facts = write_triples(Path("again/kin.tsv"), family_tree(couples=6, generations=3))
    trained(
        "prep --name kin",
        facts,
        "--labels",
        write_triples(Path("labels.tsv"), [("wife_of", "wed to")]),
    )
    found = trained("report --data kin --explained 0")
    assert len(found["models"]) == 5
    assert "wed to" in pl.read_csv(found["tables"]["relations"])["relation"]


@pytest.fixture
def awkward(cli, tmp_path):
    """A model of a graph with 237 relations, whose names are long or look like code."""
    relations = [f"/a_long_domain/with_a_type_{i}/" + "and_a_property." * 8 for i in range(233)]
    entities = [*NASTY, *(f"{'名前' * 9} {'W' * 60} {i}" for i in range(40))]
    rows = random_dataset(len(entities), 237, (2400, 1, 1)).train.tolist()
    facts = [(entities[h], [*NASTY, *relations][r], entities[t]) for h, r, t in rows]
    facts += [(a, name, b) for name in NASTY for a in entities[:9] for b in entities[:9]]
    data = write_triples(tmp_path / "awkward.tsv", facts)
    cli(f"train-mokgr {QUICK} --max-length 2 --epochs 0.05 --data", data)
    return cli


def test_names_stay_text_in_tables_and_drawings(awkward):
    found = awkward("report --data awkward --explained 30")
    assert "'=1+1" in pl.read_csv(found["tables"]["relations"])["relation"]
    page = Path(found["path"]).read_text()
    assert "<script" not in page
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)
    ask = ["predict --data awkward --output a.svg", "--head", NASTY[1], "--relation", NASTY[2]]
    assert "--explain" in awkward.fails(*ask)
    awkward(*ask, "--explain")
    drawing = ElementTree.parse("a.svg").getroot()
    assert NASTY[1] in [title.text for title in drawing.findall(".//{*}title")]
    for svg in (
        drawing,
        *(ElementTree.fromstring(b64decode(x)) for x in re.findall(r'base64,([^"]*)', page)),
    ):
        assert not svg.findall(".//{*}script") + svg.findall(".//{*}img")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_in_a_browser(awkward):
    playwright = pytest.importorskip("playwright.sync_api")
    path, events = Path(awkward("report --data awkward --explained 30")["path"]), []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for kind in ("dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto(path.as_uri())
        assert (events, page.title()) == ([], "awkward · kgrctl")
        assert set(page.locator("#relations td").all_inner_texts()) >= set(NASTY)
        assert page.locator("img").count() >= 5
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1280, 420):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
