"""A *link* joins two nodes whose texts are alike. It is no fact, but a model may follow it.

Links are rows of (source, kind, target). Vectors have length 1, and are on the CPU.
"""

from __future__ import annotations

import polars as pl
import torch
from torch import Tensor

from ..graph.grouped import first_of_each, place_in_query
from .encoding import optional

KINDS = (
    *("(closest text)", "(similar text)", "(related text)"),
    *("(mentions)", "(also mentions)", "(same name)"),
)
CLOSEST, SIMILAR, RELATED, MENTIONS, ALSO_MENTIONS, SAME_NAME = range(len(KINDS))
BY_VECTOR = [CLOSEST] * 2 + [SIMILAR] * 6 + [RELATED] * 16  # a node's links, from the nearest on
NEAREST = len(BY_VECTOR)
MENTIONED, NAMESAKES = 3, 8  # links by name
WORDS, PHRASE, SENSES = 24, 3, 32  # read of a text; in a name; and nodes tried for one name
CHUNK = 2**14


def link_step(kind: int, backwards: bool) -> int:
    """What stands for a link's relation in a path's step. It is negative."""
    return -1 - kind - backwards * len(KINDS)


def stated(step: tuple[int, int, int]) -> tuple[int, str, int]:
    """Such a step, in the link's own direction and with its kind's name."""
    backwards, kind = divmod(-1 - step[1], len(KINDS))
    return step[2 * backwards], KINDS[kind], step[2 - 2 * backwards]


def nearest(vectors: Tensor, targets: Tensor) -> Tensor:
    """[rows, NEAREST + 1]: the `targets` that are likely to be nearest to each row."""
    usearch = optional("usearch.index")
    index = usearch.Index(ndim=vectors.shape[1], metric="cos", dtype="i8", expansion_add=64)
    for rows in targets.split(CHUNK):  # several threads would build another index each time
        index.add(rows.numpy(), vectors[rows].numpy(), threads=1)
    count, threads = min(NEAREST + 1, len(targets)), torch.get_num_threads()
    found = (index.search(rows.numpy(), count, threads=threads) for rows in vectors.split(CHUNK))
    keys = torch.cat([torch.from_numpy(x.keys.view("int64")).view(-1, count) for x in found])
    return keys.where(torch.isin(keys, targets), targets[0])  # a search may leave places unfilled


def find_links(
    texts: pl.DataFrame, vectors: Tensor, sources: Tensor, targets: Tensor, near: Tensor
) -> Tensor:
    """From rows to rows. `texts` has `title` and `text`; `near` has a row for each source."""
    texts = texts.with_row_index("row").select(
        pl.col("row").cast(pl.Int64), key=_words("title").list.join(" "), words=_words("text")
    )
    named = texts[targets.numpy()].filter(pl.col("key").str.len_chars() > 2)
    named = named.group_by("key", maintain_order=True).head(SENSES).select("key", target="row")
    found = []
    for rows, others in zip(sources.split(CHUNK), near.split(CHUNK), strict=True):
        own = texts[rows.numpy()]
        by_vector = torch.stack([rows.repeat_interleave(others.shape[1]), others.flatten()], 1)
        namesakes, mentioned = (_pairs(x, named) for x in (own, _phrases(own)))
        found += [
            _best(by_vector, vectors, BY_VECTOR),
            _best(mentioned, vectors, [MENTIONS] + [ALSO_MENTIONS] * (MENTIONED - 1)),
            _best(namesakes, vectors, [SAME_NAME] * NAMESAKES),
        ]
    links = torch.cat(found)
    # One edge serves two namesakes, since every edge can be followed backwards.
    same = links[:, 1] == SAME_NAME
    links[same, ::2] = links[same, ::2].sort(descending=True).values
    return links.unique(dim=0)


def _words(column: str) -> pl.Expr:
    """In lower case, and without the s of a plural."""
    singular = pl.col(column).str.to_lowercase().str.replace_all(r"(\w{3})s\b", "$1")
    return singular.str.extract_all(r"\w+").list.head(WORDS)


def _phrases(texts: pl.DataFrame) -> pl.DataFrame:
    """Each row's runs of a few words as `key`, except for its own name."""
    words = texts.filter(pl.col("words").list.len() > 0).explode("words")
    following = [
        pl.when(pl.col("row").shift(-i) == pl.col("row")).then(pl.col("words").shift(-i))
        for i in range(PHRASE)
    ]
    runs = (pl.concat_str(following[:size], separator=" ") for size in range(1, PHRASE + 1))
    found = pl.concat(words.select("row", own="key", key=run) for run in runs)
    return found.filter(pl.col("key").ne_missing(pl.col("own")))


def _pairs(keys: pl.DataFrame, named: pl.DataFrame) -> Tensor:
    found = keys.join(named, on="key").select("row", "target")
    return torch.tensor(found.to_numpy()).long().view(-1, 2)


def _best(pairs: Tensor, vectors: Tensor, kinds: list[int]) -> Tensor:
    """Each source's pairs with the most alike vectors. The n-th is of the n-th kind."""
    keys = (pairs[:, 0] * len(vectors) + pairs[:, 1])[pairs[:, 0] != pairs[:, 1]].unique()
    source, target = keys // len(vectors), keys % len(vectors)
    parts = zip(source.split(CHUNK), target.split(CHUNK), strict=True)
    cosine = torch.cat([(vectors[a].float() * vectors[b].float()).sum(1) for a, b in parts])
    best = first_of_each(source, cosine, len(kinds))
    kind = torch.tensor(kinds)[place_in_query(source[best])]
    return torch.stack([source[best], kind, target[best]], 1)
