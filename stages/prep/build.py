"""Turn files of named triples into a dataset artifact."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from loguru import logger
from numpy.typing import NDArray

from kgrctl.errors import UserError
from kgrctl.reading.config import ROLES
from kgrctl.reading.files import read_table
from kgrctl.reading.triples import read_triples
from kgrctl.stage import Job, Values
from kgrctl.store import digest, file_digest
from kgrctl.store.arrays import write_arrays

from . import splitting
from .config import PrepConfig
from .limits import check_limits
from .profile import profile
from .registry import READING, entry_of, published
from .sources import label_files, split_files

SPLITS = ("train", "valid", "test")
Frames = dict[str, pl.DataFrame]


def prepare(job: Job[PrepConfig]) -> Values:
    config, source = job.config, job.source
    assert source
    as_published = source.benchmark in published()
    if source.benchmark:
        frames, literals = _read_registered(source.benchmark, config, job.out)
    else:
        assert source.path
        files = split_files(source.path)
        parts = {part: [path] for part, path in files.items() if part != "facts"}
        parts["train"] = [files[part] for part in ("facts", "train") if part in files]
        if config.split_by and parts.keys() & {"valid", "test"}:
            raise UserError(f"{source.path} is split already. Drop --split-by.")
        frames, literals = _read(parts, config)
    if frames["train"].is_empty():
        raise UserError(f"{source.path or source.name} holds no training triples.")

    lines = sum(map(len, frames.values()))
    relations = _vocabulary(frames, ["relation"])
    labels, vocabularies = _labels(config, frames), [digest(relations.to_list())]
    _write_names(job.out / "relations.arrow", relations, labels)
    arrays: dict[str, NDArray] = {}
    results: Values = {"relations": len(relations), "duplicates": lines, "overlap": 0}
    for prefix in ("", "ind_") if "ind_train" in frames else ("",):
        own = {split: frames[prefix + split] for split in SPLITS if prefix + split in frames}
        entities = _vocabulary(own, ["head", "tail"])
        _write_names(job.out / f"{prefix}entities.arrow", entities, labels)
        check_limits(len(entities), len(relations))
        vocabularies.append(digest(entities.to_list()))
        own = {split: _encode(frame, entities, relations) for split, frame in own.items()}
        results["duplicates"] -= sum(map(len, own.values()))
        results["overlap"] += _separate(own, drop=not as_published)
        splits = {split: frame.select(ROLES).to_numpy(order="c") for split, frame in own.items()}
        if not prefix:
            splits = _complete(splits, own["train"], config, inductive="ind_train" in frames)
        arrays |= {prefix + split: splits.get(split, splits["train"][:0]) for split in SPLITS}
        results[f"{prefix}entities"] = len(entities)
    if source.benchmark:
        _check_counts(source.benchmark, results)
    if config.keep < 1:
        arrays["train"] = arrays["train"][splitting.thin(arrays["train"], config.keep, config.seed)]
    write_arrays(job.out / "triples.h5", arrays)
    if results["overlap"]:
        fate = "as published" if as_published else "and were left only in the earlier one"
        logger.warning(
            "{} held-out triples are also in an earlier split, {}", results["overlap"], fate
        )
    sizes = {split: len(triples) for split, triples in arrays.items()}
    return {
        "entities": results["entities"],
        "relations": len(relations),
        **sizes,
        **results,
        "literals": literals,
        "graph": digest([file_digest(job.out / "triples.h5"), *vocabularies]),
        "benchmark": source.benchmark
        and source.benchmark + (f"@{config.keep}" * (config.keep < 1)),
        "profile": profile(arrays, results["entities"], relations),
    }


def _read(
    parts: dict[str, list[Path]], config: PrepConfig, verbatim: bool = False
) -> tuple[Frames, int]:
    frames, literals = {}, 0
    for part, paths in parts.items():
        found = []
        for path in paths:
            table = read_table(path, config, verbatim=verbatim)
            found.append(read_triples(table, config, main=part == "train"))
            literals += table.literals
        frames[part] = pl.concat(found, how="diagonal")
    return frames, literals


def _read_registered(name: str, config: PrepConfig, scratch: Path) -> tuple[Frames, int]:
    from .download import fetch, location

    entry, verbatim, literals = entry_of(name), name in published(), 0
    layout: Values = {"header": False, "separator": "tab"} if verbatim else {}
    config = replace(config, **layout, **{key: entry[key] for key in READING if key in entry})

    def urls(split: str) -> str:
        files = [f for f in entry["files"] if split in f.get("members", [f.get("split")])]
        return " and ".join(location(name, file) for file in files)

    frames: Frames = {}
    with TemporaryDirectory(dir=scratch) as folder:
        for split, paths in fetch(name, entry, Path(folder)).items():
            try:
                read, skipped = _read({split: paths}, config, verbatim)
                frames, literals = frames | read, literals + skipped
            except UserError as error:
                raise UserError(f"{urls(split)}: {str(error).replace(f'{folder}/', '')}") from None
            found = len(frames[split])
            if found != (expected := entry.get("lines", {}).get(split, found)):
                raise UserError(f"{urls(split)}: {found:,} lines, but {expected:,} were expected.")
    return frames, literals


def _check_counts(name: str, results: Values) -> None:
    from .download import location

    entry = entry_of(name)
    for what in ("entities", "relations"):
        if results[what] != entry.get(what, results[what]):
            urls = ", ".join(location(name, file) for file in entry["files"])
            raise UserError(f"{urls}: {results[what]:,} {what}, but {entry[what]:,} were expected.")


def _vocabulary(frames: Frames, roles: list[str]) -> pl.Series:
    """Ids follow the sorted names, so they depend on neither line order nor split."""
    columns = [frame[role].unique() for frame in frames.values() for role in roles]
    return pl.concat(columns).unique().sort().alias("name")


def _encode(frame: pl.DataFrame, entities: pl.Series, relations: pl.Series) -> pl.DataFrame:
    """Distinct, sorted triples of ids; with dates, each at its earliest."""
    kinds = zip(ROLES, (entities, relations, entities), strict=True)
    ids = (pl.col(role).cast(pl.Enum(names)).to_physical().cast(pl.Int32) for role, names in kinds)
    return frame.with_columns(ids).group_by(ROLES).min().sort(ROLES)


def _separate(frames: Frames, *, drop: bool) -> int:
    """Count the held-out triples that an earlier split has too, and perhaps drop them."""
    overlap, earlier = 0, frames["train"].select(ROLES)
    for split in filter(frames.__contains__, SPLITS[1:]):
        fresh = frames[split].join(earlier, on=ROLES, how="anti").sort(ROLES)
        overlap += len(frames[split]) - len(fresh)
        earlier = pl.concat([earlier, fresh.select(ROLES)])
        if drop:
            frames[split] = fresh
    return overlap


def _complete(
    splits: dict[str, NDArray], train: pl.DataFrame, config: PrepConfig, *, inductive: bool
) -> dict[str, NDArray]:
    """Carve the missing splits out of train."""
    absent = [] if len(splits.get("valid", [])) else ["valid"]
    absent += [] if inductive or len(splits.get("test", [])) else ["test"]
    if not absent:
        return splits
    triples, count = splits["train"], len(absent)
    if config.split_by:
        side = splitting.hold_out_latest(triples, train["when"].to_numpy(), count, config.holdout)
    else:
        side = splitting.hold_out(triples, count, config.holdout, config.seed)
    splits = splits | {split: triples[side == i] for i, split in enumerate(["train", *absent])}
    if empty := [split for split in absent if not len(splits[split])]:
        why = (
            "too few dates" if config.split_by else "training needs the triples to cover all names"
        )
        logger.warning("Nothing can be held out for {}: {}", " or ".join(empty), why)
    return splits


def _labels(config: PrepConfig, frames: Frames) -> pl.DataFrame:
    found = [pl.DataFrame(schema={"name": pl.String, "label": pl.String})]
    for path in label_files(config.labels):
        table = read_table(path, PrepConfig(encoding=config.encoding), fields=2)
        if len(table.cells) < 2:
            raise UserError(f"{path} should hold an id and a readable name on each line.")
        found.append(table.rows.select(name=table.cells[0], label=table.cells[1]).drop_nulls())
        if found[-1].join(_vocabulary(frames, list(ROLES)).to_frame(), on="name").is_empty():
            raise UserError(f"No id in the first column of {path} is an entity or a relation.")
    return pl.concat(found).unique("name", keep="first")


def _write_names(path: Path, names: pl.Series, labels: pl.DataFrame) -> None:
    table = names.to_frame().join(labels, on="name", how="left", maintain_order="left")
    # Rebuilt from plain values, so that the bytes do not depend on how the file was laid out.
    plain = pl.DataFrame(table.to_dict(as_series=False), table.schema)
    plain.write_ipc(path, compat_level=pl.CompatLevel.oldest())
