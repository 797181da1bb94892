"""The stage `embed-text`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import polars as pl
import torch
import torch.nn.functional as F
from loguru import logger
from torch import Tensor

from kgrctl.dataset import Dataset
from kgrctl.errors import UserError
from kgrctl.pipeline.progress import bar, clock
from kgrctl.scoring import read_tensors, write_tensors
from kgrctl.stage import Job, Values
from kgrctl.store.workspace import replace_file
from kgrctl.text.encoding import encoder, optional, with_texts
from kgrctl.text.links import find_links, nearest
from kgrctl.text.stored import TEXTS, VECTORS, centred

from . import TextConfig
from .own import read_vectors

PART = 4096  # texts that are encoded and saved at once


def embed(job: Job[TextConfig]) -> Values:
    start, dataset = clock(), Dataset.load(job.inputs["data"], torch.device("cpu"))
    optional("usearch")
    nodes = _nodes(dataset)
    if job.config.vectors:
        names, vectors = read_vectors(Path(job.config.vectors), nodes)
        nothing = pl.lit(None, pl.String)
        texts = names.to_frame().with_columns(title=nothing, text=nothing)
    else:
        texts = with_texts(nodes)
    texts = texts.join(nodes.select("name", "is_entity"), "name", "left", maintain_order="left")
    if (entities := int(texts["is_entity"].sum())) < 2:
        raise UserError(
            "The entities have no words, only ids. Give prep their names or descriptions, with "
            "--nodes or --labels."
        )
    if not job.config.vectors:
        vectors = _encode(job, texts["text"])
    centre = sum(F.normalize(part.float()).sum(0) for part in vectors.split(PART)) / len(vectors)
    assert isinstance(centre, Tensor)
    vectors = torch.cat([centred(part, centre) for part in vectors.split(PART)])
    targets = torch.tensor(texts["is_entity"].arg_true().to_list())
    links = find_links(texts, vectors, torch.arange(len(texts)), targets, nearest(vectors, targets))
    texts.rechunk().write_ipc(job.out / TEXTS, compression="zstd")
    write_tensors(job.out / VECTORS, {"vectors": vectors, "centre": centre, "links": links.int()})
    return {
        "entities": entities,
        "without_text": int(nodes["is_entity"].sum()) - entities,
        "nodes_without_edges": len(texts) - entities,
        "width": vectors.shape[1],
        "links": len(links),
        "seconds": clock() - start,
    }


def _nodes(dataset: Dataset) -> pl.DataFrame:
    """Every entity, an inductive split's too, and every node with no edge; sorted by name."""
    assert dataset.artifact
    files = [x for x in dataset.artifact.manifest["files"] if x.endswith("entities.arrow")]
    entities = pl.concat(pl.read_ipc(dataset.artifact.path / x) for x in files).unique("name")
    nodes = entities.with_columns(description=pl.lit(None, pl.String), is_entity=True)
    if (table := dataset.attributes("nodes")) is not None:
        nodes = nodes.update(table.drop("types"), on="name", how="full")
    return nodes.with_columns(pl.col("is_entity").fill_null(False)).sort("name")


def _encode(job: Job[TextConfig], texts: pl.Series) -> Tensor:
    """Each distinct text is encoded once, among those of its length. Finished parts are kept."""
    distinct = texts.unique().to_frame().sort(pl.col("text").str.len_chars(), "text")
    encode, folder = (
        encoder(job.config.encoder, job.runtime.device),
        job.checkpoint.with_suffix(".parts"),
    )
    folder.mkdir(exist_ok=True)
    if done := len(list(folder.glob("[!.]*.h5"))):
        logger.info("Resuming after {:,} texts", min(done * PART, len(distinct)))
    parts = []
    with bar("Embedding", "texts") as report:
        for start in range(0, len(distinct), PART):
            if not (path := folder / f"{start}.h5").exists():
                found = F.normalize(encode(distinct["text"][start : start + PART].to_list())).half()
                replace_file(path, partial(write_tensors, tensors={"vectors": found}))
            parts.append(read_tensors(path)["vectors"])
            report((start + len(parts[-1])) / len(distinct), start + len(parts[-1]) - done * PART)
    rows = texts.to_frame().join(distinct.with_row_index(), "text", "left", maintain_order="left")
    return torch.cat(parts)[rows["index"].cast(pl.Int64).to_numpy(writable=True)]
