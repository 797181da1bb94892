"""Turn files of named triples into a dataset artifact."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from loguru import logger
from numpy.typing import NDArray

from kgrctl.errors import UserError
from kgrctl.io.config import ROLES, ReadingConfig
from kgrctl.io.streams import unpack
from kgrctl.stage import Job, Values
from kgrctl.store import digest, file_digest
from kgrctl.store.arrays import write_arrays

from . import download
from .assemble import Assembled, assemble
from .attributes import Description, separate_negatives, write_frame
from .config import PrepConfig
from .doubts import check_reading
from .folders import Files, is_archive, sort_archive, sort_sources
from .gather import Gathered
from .naming import Naming
from .registry import SPLITS, published
from .statistics import statistics

EDGE_PARTS = (*SPLITS, "valid_negatives", "test_negatives")
VERBATIM: Values = {"header": False, "separator": "tab", "quotes": False, "comments": False}


def prepare(job: Job[PrepConfig]) -> Values:
    config, source = job.config, job.source
    assert source
    as_published = source.benchmark in published()
    with _files(job) as files:
        gathered = _gather(files, config, as_published)
        if source.benchmark:
            download.check_lines(source.benchmark, gathered.pieces)
        if not any(len(piece.triples) for piece in gathered.pieces if piece.part == "train"):
            raise UserError(f"{source.origin or source.name} holds no training triples.")
        if not as_published:
            check_reading(gathered)
        # Splits that others made keep every name apart, so that figures on them compare.
        is_split = as_published or bool(files.parts.keys() & {"valid", "test"})
        naming = Naming(gathered, _dictionaries(files, config), config.encoding, is_split)
        entities = naming.entities(gathered.entities.names)
        relations = naming.relations(gathered.relations.names)
        description = Description(gathered.attributes, naming, entities, relations)
        read_as = _describe(files, gathered, description, config)
    head, relation, tail = next(x.triples[0] for x in gathered.pieces if len(x.triples)).tolist()
    read_as["sample"] = [entities[head], relations[relation], entities[tail]]
    graph = assemble(gathered.pieces, entities, relations, config, as_published)
    if source.benchmark:
        download.check_counts(source.benchmark, graph.counts)
    return {
        **graph.counts,
        "literals": sum(piece.file.literals for piece in gathered.pieces),
        **_write_negatives(job.out, gathered, naming, graph),
        **_write_graph(job.out, graph, description),
        "benchmark": source.benchmark and source.benchmark + f"@{config.keep}" * (config.keep < 1),
        "profile": statistics(graph.splits, len(graph.entities[""]), graph.relations),
        "read_as": read_as,
    }


@contextmanager
def _files(job: Job[PrepConfig]) -> Iterator[Files]:
    """The source's files, downloaded or unpacked if need be. Errors name them as the user would."""
    source, known_as = job.source, dict[Path, str]()
    assert source
    with TemporaryDirectory(dir=job.out) as temporary:
        folder = Path(temporary)
        if source.benchmark:
            kept = job.checkpoint.with_suffix(".downloads")
            files, known_as = download.fetch(source.benchmark, folder, kept)
        elif is_archive(archive := source.paths[0]) and len(source.paths) == 1:
            members = unpack(archive, folder, lambda name: not _is_hidden(name))
            files = sort_archive(archive, members)
            known_as = {path: f"{archive}/{name}" for name, path in members.items()}
        else:
            files = sort_sources(source.paths)
        try:
            yield files
        except UserError as error:
            message = str(error)
            for path, name in known_as.items():
                message = message.replace(str(path), name)
            raise UserError(message) from None


def _is_hidden(member: str) -> bool:
    return member.startswith("__MACOSX") or member.rpartition("/")[2].startswith(".")


def _gather(files: Files, config: PrepConfig, as_published: bool) -> Gathered:
    if config.split_by and files.parts.keys() & {"valid", "test"}:
        raise UserError("The source is split already. Drop --split-by.")
    given = {each.name: getattr(config, each.name) for each in fields(ReadingConfig)}
    implied = {key: value for key, value in files.reading.items() if given[key] in (None, "utf-8")}
    reading = ReadingConfig(**given | implied | (VERBATIM if as_published else {}))
    gathered = Gathered(config.relation)
    for part in filter(files.parts.__contains__, EDGE_PARTS):
        gathered.read(part, files.parts[part], reading, as_published)
    # The flags that describe the edge files serve for known-false facts too.
    reading = replace(ReadingConfig(**given), split_by=None)
    gathered.read("negatives", list(map(Path, config.negatives)), reading, False)
    gathered.check_relation_names()
    return gathered


def _dictionaries(files: Files, config: PrepConfig) -> dict[str, Path]:
    """One that is given as --labels labels the ids, rather than replace them."""
    found = {
        kind: files.parts[kind][0] for kind in ("entities", "relations") if kind in files.parts
    }
    return {kind: path for kind, path in found.items() if str(path) not in config.labels}


def _describe(
    files: Files, gathered: Gathered, description: Description, config: PrepConfig
) -> Values:
    """Read the node tables and labels, and tell how every file was read."""
    reports = [{"part": piece.part, **piece.file.report()} for piece in gathered.pieces]
    dictionaries, unused = description.naming.dictionaries, list(files.unused)
    for kind, path in _dictionaries(files, config).items():
        if kind in dictionaries:
            reports.append({"part": kind, "file": path.name, "layout": "a dictionary of ids"})
        else:
            unused.append(path.name)
    reading = ReadingConfig(encoding=config.encoding, skip_bad_lines=config.skip_bad_lines)
    nodes = [*dict.fromkeys([*map(Path, config.nodes), *files.parts.get("nodes", [])])]
    for part, paths in (("nodes", nodes), ("labels", list(map(Path, config.labels)))):
        for turn, path in enumerate(paths):
            reports.append(
                {"part": part, **description.read(path, reading, part == "labels", turn)}
            )
    unused = [name for name in unused if name not in {report["file"] for report in reports}]
    if unused:
        more = f" and {len(unused) - 10} more" * (len(unused) > 10)
        logger.warning("These files were not used: {}{}", ", ".join(unused[:10]), more)
    naming = description.naming
    if merged := naming.entity_spellings.merged + naming.relation_spellings.merged:
        reports[0]["notes"] = f"{merged} names were merged with ones that look the same"
    main = {key: reports[0][key] for key in ("layout", "columns", "ignored")}
    return main | {"files": reports, "unused": unused}


def _write_graph(folder: Path, graph: Assembled, description: Description) -> Values:
    write_arrays(folder / "triples.h5", graph.splits)
    entity_labels, relation_labels = description.labels()
    vocabularies = {"relations": (graph.relations, relation_labels)}
    vocabularies |= {f"{k}entities": (names, entity_labels) for k, names in graph.entities.items()}
    for file, (names, labels) in vocabularies.items():
        table = names.to_frame().join(labels, on="name", how="left", maintain_order="left")
        write_frame(folder / f"{file}.arrow", table)
    contents = (digest(names.to_list()) for names, _ in vocabularies.values())
    return description.write(folder, entity_labels) | {
        "graph": digest([file_digest(folder / "triples.h5"), *contents])
    }


def _write_negatives(folder: Path, gathered: Gathered, naming: Naming, graph: Assembled) -> Values:
    """They are stored by name, since they may mention what the graph does not."""
    if not gathered.negatives:
        return {"negatives": 0}
    rows = pl.concat(gathered.negatives)
    rows = rows.with_columns(
        head=naming.entities(rows["head"]),
        relation=naming.relations(rows["relation"]),
        tail=naming.entities(rows["tail"]),
    )
    given, entities = rows.filter(pl.col("split") == "given"), graph.entities[""]
    if len(given) and not graph.relations.is_in(given["relation"].unique().to_list()).any():
        raise UserError(
            f"No relation in --negatives, such as {given['relation'][0]!r}, is in the graph. "
            "Give its columns the order head, relation, tail, or a header."
        )
    suspects: NDArray = entities.is_in(rows["head"].unique().to_list()).to_numpy()
    own = [triples for split, triples in graph.splits.items() if not split.startswith("ind_")]
    facts = np.concatenate([triples[suspects[triples[:, 0]]] for triples in own])
    names = zip(ROLES, (entities, graph.relations, entities), facts.T, strict=True)
    stated = pl.DataFrame({role: known.gather(ids) for role, known, ids in names})
    rows, contradicted = separate_negatives(rows, stated)
    write_frame(folder / "negatives.arrow", rows)
    return {"negatives": len(rows)} | ({"contradicted": contradicted} if contradicted else {})
