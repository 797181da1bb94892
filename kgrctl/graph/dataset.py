"""A prepared dataset as tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..pipeline.machine import release_freed_memory
from ..store import Artifact, digest
from ..store.arrays import read_arrays
from ..store.indexes import indexed, is_indexed
from . import attributes
from .adjacency import Answers, Graph, directed, reverse, shuffled
from .hiding import View, fold_of
from .profiles import ProfileIndex
from .types import Types

HARDLY_EVER = 0.01  # of the validation triples
WORTH_STORING = 200_000  # triples; a smaller graph is indexed in a few hundredths of a second
INDEX_VERSION = 1  # raise it whenever an index's arrays change
WORTH_KEEPING = 5000  # triples, from which what is counted in them is stored too
Index = TypeVar("Index")


@dataclass(frozen=True)
class _Table:
    rows: Tensor


@dataclass(frozen=True, eq=False)
class Dataset:
    """Stored triples by split. Only `train` is ever in the graph."""

    entities: int
    relations: int
    train: Tensor
    valid: Tensor
    test: Tensor
    artifact: Artifact | None = None
    prefix: str = ""  # "ind_" for an inductive dataset's second graph
    # After a split by date: late triples that training states by another relation. They are known.
    unranked: Tensor | None = None
    # The last entities and relations, if the artifact lacks them: their `name` and any `label`.
    further_entities: pl.DataFrame | None = None
    further_relations: pl.DataFrame | None = None
    # Descriptions that came with a query, as columns name, label and description.
    described: pl.DataFrame | None = None
    # What `train` holds, if its indexes may be kept on disk. A changed copy does not inherit it.
    _stored_as: str | None = field(default=None, init=False)
    _split: Dataset | None = field(default=None, init=False)  # from before `with_every_fact`

    @classmethod
    def load(cls, artifact: Artifact, device: torch.device, *, unseen: bool = False) -> Dataset:
        """With `unseen`, an inductive dataset's second graph, which has entities of its own."""
        arrays, counts = read_arrays(artifact.path / "triples.h5"), artifact.results
        prefix = "ind_" if unseen else ""
        train, valid, test = (
            torch.from_numpy(arrays[prefix + split]).to(device, torch.int64)
            for split in ("train", "valid", "test")
        )
        sizes = counts[f"{prefix}entities"], counts["relations"]
        late = arrays.get(f"{prefix}unranked")
        unranked = None if late is None else torch.from_numpy(late).to(train)
        return cls(*sizes, train, valid, test, artifact, prefix, unranked)._stored(f"{prefix}train")

    def _stored(self, name: str | None, split: Dataset | None = None) -> Dataset:
        object.__setattr__(self, "_stored_as", name)
        object.__setattr__(self, "_split", split)
        return self

    @cached_property
    def _copy_on_cpu(self) -> Dataset:
        moved = {k: v.cpu() for k, v in vars(self).items() if k in ("train", "valid", "test")}
        return replace(self, **moved, unranked=None)._stored(self._stored_as, self._split)

    @property
    def on_cpu(self) -> Dataset:
        """Its graph, for work that only a CPU does."""
        return self._copy_on_cpu if self.train.is_cuda else self

    @property
    def held_out(self) -> Tensor:
        late = () if self.unranked is None else (self.unranked,)
        return torch.cat([self.valid, self.test, *late])

    def with_every_fact(self) -> Dataset:
        """The same dataset, with its held-out triples in the graph too."""
        every = torch.cat([self.train, self.held_out])
        name = self._stored_as and f"{self.prefix}all"
        return replace(self, train=every)._stored(name, self._split or self)

    def with_new(
        self, nodes: pl.DataFrame, facts: Tensor, described: pl.DataFrame | None
    ) -> Dataset:
        """The same dataset, with further entities (`name` and `label`) and further triples.

        Nothing that is counted sees them.
        """
        train, entities = torch.cat([self.train, facts]), self.entities + len(nodes)
        found = replace(
            self, entities=entities, train=train, further_entities=nodes, described=described
        )
        usual = self._stored_as and not len(facts) and described is None
        name = f"{self._stored_as}+{digest(nodes['name'].to_list())}" if usual else None
        return found._stored(name, self._split or self)

    def with_links(self, names: list[str], find: Callable[[Dataset], Tensor], key: str) -> Dataset:
        """The same dataset, with further relations that are no facts. `find` gives their triples,
        numbering the relations from 0, and `key` identifies what it finds."""
        links = find(self).to(self.train) + self.train.new_tensor([0, self.relations, 0])
        train, relations = torch.cat([self.train, links]), self.relations + len(names)
        named = pl.DataFrame({"name": names})
        found = replace(self, relations=relations, train=train, further_relations=named)
        split = self._split and self._split.with_links(names, find, key)
        return found._stored(self._stored_as and f"{self._stored_as}+{key}", split)

    def without(self, triple: Tensor) -> Dataset:
        """The same dataset, less the training triple that a directed one states."""
        return replace(self, train=self.train[~self.same_edge(triple)])

    @cached_property
    def entity_names(self) -> pl.DataFrame:
        """Columns `name` and `label`, in the order of the ids."""
        return self._names(f"{self.prefix}entities", self.further_entities)

    @cached_property
    def relation_names(self) -> pl.DataFrame:
        return self._names("relations", self.further_relations)

    def _names(self, table: str, further: pl.DataFrame | None) -> pl.DataFrame:
        assert self.artifact
        stored = pl.read_ipc(self.artifact.path / f"{table}.arrow")
        return stored if further is None else pl.concat([stored, further], how="diagonal")

    def attributes(self, table: Literal["nodes", "numbers", "negatives"]) -> pl.DataFrame | None:
        """One of the tables that `prep` stores beside the graph, if the dataset has it."""
        assert self.artifact
        path = self.artifact.path / f"{table}.arrow"
        return pl.read_ipc(path) if path.name in self.artifact.manifest["files"] else None

    def negatives(self, held_out: bool = True) -> Tensor:
        """The known-false triples among the graph's names. Some came with the held-out splits."""
        return attributes.negatives(self, held_out)

    def named(self, triples: Tensor) -> pl.DataFrame:
        """Stored triples as columns head, relation and tail."""
        entities, (head, relation, tail) = self.entity_names["name"], triples.T.cpu().numpy()
        relations = self.relation_names["name"].gather(relation)
        return pl.DataFrame(
            {"head": entities.gather(head), "relation": relations, "tail": entities.gather(tail)}
        )

    @property
    def device(self) -> torch.device:
        return self.train.device

    @cached_property
    def graph(self) -> Graph:
        sizes = self.entities, self.relations
        return self._indexed(Graph, lambda: Graph.build(self.train, *sizes), *sizes)

    @cached_property
    def profiles(self) -> ProfileIndex:
        kinds = 2 * self.relations + 1
        return self._indexed(ProfileIndex, lambda: ProfileIndex.build(self.graph), kinds)

    @cached_property
    def types(self) -> Types | None:
        """None if no entity has a type."""
        if not (
            self.artifact and (self.artifact.results.get("types") or len(attributes.typing(self)))
        ):
            return None
        on_cpu = self.on_cpu
        return on_cpu._indexed(Types, lambda: Types.of(self.entity_types, on_cpu.graph))

    @cached_property
    def entity_types(self) -> pl.Series:
        """A sorted list of names for each entity, or null."""
        return attributes.entity_types(self)

    def index_every_fact(self) -> None:
        """Store what `predict` will map of a large graph, so that it need not wait."""
        whole = _index_name(f"{self.prefix}all", ProfileIndex)
        if (
            self.artifact
            and len(self.train) >= WORTH_STORING
            and not is_indexed(self.artifact, whole)
        ):
            every = self.with_every_fact()
            _ = every.profiles, every.types

    def counted(
        self, kind: type[Index], count: Callable[[Graph], Index], fold: int | None
    ) -> Index:
        """A dataclass of CPU tensors, from the training triples less any given fold of them.

        Held-out triples never count, not even in a dataset `with_every_fact`.
        """
        split, key = (self._split or self).on_cpu, (kind, fold)

        def build() -> Index:
            if fold is None:
                return count(split.graph)
            rest = split.train[fold_of(split.train) != fold]
            return count(Graph.build(rest, split.entities, split.relations))

        if key not in split._counts:
            part = "" if fold is None else f"-less-{fold}"
            split._counts[key] = split._indexed(kind, build, part=part, least=WORTH_KEEPING)
        return split._counts[key]

    def kept(self, key: str, build: Callable[[], Tensor]) -> Tensor:
        """A CPU tensor that follows from the dataset and the key. A large graph's is stored."""
        return self.on_cpu._indexed(_Table, lambda: _Table(build()), part=f"+{key}").rows

    @cached_property
    def _counts(self) -> dict[object, Any]:
        return {}

    def _indexed(
        self,
        kind: Any,
        build: Callable[[], Index],
        *numbers: int,
        part: str = "",
        least: int | None = None,
    ) -> Index:
        """Build an index, or map it from disk. `numbers` are its fields that are not tensors."""
        if not (self.artifact and self._stored_as) or len(self.train) < (least or WORTH_STORING):
            return build()
        names = [each.name for each in fields(kind) if each.type == "Tensor"]
        others = dict(
            zip((f.name for f in fields(kind) if f.name not in names), numbers, strict=True)
        )

        def arrays() -> dict[str, NDArray]:
            built = build()
            return {name: getattr(built, name).cpu().numpy() for name in names}

        stored = indexed(self.artifact, _index_name(self._stored_as + part, kind), arrays)
        release_freed_memory()
        tensors = {name: torch.from_numpy(stored[name]).to(self.device) for name in names}
        return kind(**tensors | others)

    @property
    def train_answers(self) -> Answers:
        """All that training may know."""
        return self.graph.answers

    @cached_property
    def known_answers(self) -> Answers:
        """The ranking filter of an evaluation."""
        return self.train_answers.plus(self.held_out)

    @cached_property
    def fitting_answers(self) -> Answers:
        """The ranking filter of whatever is fitted or chosen. It knows no test triple."""
        return self.train_answers.plus(self.valid)

    @cached_property
    def degree(self) -> Tensor:
        """Each entity's training edges, in either direction."""
        return self.graph.ptr.diff() - 1

    @cached_property
    def pairs_apart(self) -> bool:
        """Whether the ends of validation triples are hardly ever adjacent in training.

        If so, a training query should not see any edge between its two ends.
        """
        head, _, tail = self.valid.unbind(1)
        row, run, _ = self.graph.runs(head)
        relation = self.graph.run_relation[run].long()
        joined = self.train_answers.contains(head[row], relation, tail[row])
        adjacent = row[joined & (relation != self.graph.loop)].unique()
        return len(adjacent) < HARDLY_EVER * len(self.valid)

    def worth_asking(self, whole_pair: bool) -> Tensor:
        """Mark the directed training triples to ask about, given that their edges are hidden.

        An answer that hiding leaves with no edge stands out. Asked for too often, such answers
        teach a model to put every isolated entity first. So they are asked for only as often as
        validation answers have no edge.
        """
        head, _, tail = self.train.unbind(1)
        if whole_pair:  # its lowest and its highest neighbour are the same
            low, high = torch.full_like(self.degree, self.entities), torch.zeros_like(self.degree)
            for here, there in ((head, tail), (tail, head)):
                low.scatter_reduce_(0, here, there, "amin")
                high.scatter_reduce_(0, here, there, "amax")
            alone = torch.cat([(low == high).take(end) for end in (tail, head)])
        else:
            own = 1 + (head == tail)
            alone = torch.cat([self.degree.take(end) == own for end in (tail, head)])
        if alone.all():
            return alone
        share = float((self.degree[self.valid[:, ::2]] == 0).double().mean().nan_to_num())
        wanted = round(int((~alone).count_nonzero()) * share / max(1 - share, 1e-9))
        (rows,) = alone.nonzero(as_tuple=True)
        return (~alone).index_fill_(0, rows[shuffled(len(rows))[:wanted]], True)

    def directed_train(self, rows: Tensor) -> Tensor:
        """Rows of `directed(train)`, which is not built."""
        stored = self.train.index_select(0, rows % len(self.train))
        return stored.where((rows < len(self.train))[:, None], reverse(stored, self.relations))

    def same_edge(self, triple: Tensor, whole_pair: bool = False) -> Tensor:
        """Mark the training triple that a directed one states, or all between its two entities."""
        view = View.without(self.graph, triple[None], whole_pair=whole_pair)
        return view.hides(triple.new_zeros(()), *self.train.unbind(1))

    def shuffled_valid(self) -> Tensor:
        """The directed validation triples in one fixed random order, to take samples from."""
        valid = self.directed(self.valid)
        return valid[shuffled(len(valid))]

    def answers(self, triples: Tensor) -> Answers:
        return Answers(self.entities, self.relations, triples[:0, 0]).plus(triples)

    def directed(self, triples: Tensor) -> Tensor:
        return directed(triples, self.relations)

    def as_stored(self, triples: Tensor) -> Tensor:
        """Directed triples, each turned to the direction in which facts are stored."""
        return torch.where(
            triples[:, 1:2] < self.relations, triples, reverse(triples, self.relations)
        )


def _index_name(triples: str, kind: type) -> str:
    return f"{triples}-{kind.__name__.lower()}-{INDEX_VERSION}"
