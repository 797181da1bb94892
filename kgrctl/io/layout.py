"""Tell from a header what its columns hold, by the families in `layouts.toml`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .config import ROLES, layouts

Sample = Callable[[int], list[str]]  # a column's first cells that are not empty
_NEO4J = re.compile(r"[^:]*(:(?:START_ID|END_ID|TYPE|ID|LABEL))(?:\((.*)\))?(?:\{.*\})?")
_PROPERTY = re.compile(r"^properties\.|:(string|int|long|float|double|date|datetime)(\[\])?$")
_DATE = re.compile(r"(1[5-9]|2[01])\d\d([-/]\d\d.*)?")


@dataclass
class Layout:
    """The place of the column for each role.

    Roles are head, relation and tail; the `_label` of each; `head_type` and `tail_type`; `truth`
    or `negated`; `time`; and `node`, the id in rows that describe a node.
    """

    name: str
    places: dict[str, int]
    id_spaces: dict[str, str] = field(default_factory=dict)  # a type for every head, or tail
    literals: str | None = None
    guessed: bool = False  # neither a header nor a flag gave the order


def plain(name: str) -> str:
    """A header name in the form that `layouts.toml` lists it."""
    if found := _NEO4J.fullmatch(name):
        return found[1].lower()
    name = _PROPERTY.sub("", name.strip().lower())
    return "_" * name.startswith("_") + re.sub(r"[\W_]", "", name)


def id_space(name: str) -> str | None:
    """Neo4j's `:START_ID(Person)` says that the ids are unique only among persons."""
    return found[2] if (found := _NEO4J.fullmatch(name)) else None


class Header:
    def __init__(self, names: list[str], sample: Sample = lambda place: []) -> None:
        self.names, self.sample = names, sample
        self.places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self.places.setdefault(plain(name), []).append(place)

    def find(self, words: Iterable[str], taken: Iterable[int] = ()) -> int | None:
        """The place of the first of these words that names exactly one free column."""
        taken = set(taken)
        for word in words:
            if len(found := [i for i in self.places.get(word, []) if i not in taken]) == 1:
                return found[0]
        return None

    def fitting(self) -> list[Layout]:
        """The families that fit best. More than one means that the header is ambiguous."""
        found = [fit for family in layouts()["family"] if (fit := self._fit(family))]
        best = max((merit for merit, _ in found), default=0)
        return [layout for merit, layout in found if merit == best] or self._mixed()

    def is_numbered(self) -> bool:
        """Whether the names are a program's stand-ins, such as 0, 1, 2 or V1, V2, V3."""
        names = [plain(name) for name in self.names if name]
        return len(names) > 1 and any(
            names == [f"{word}{i + first}" for i in range(len(names))]
            for word in layouts()["columns"]["numbered"]
            for first in (0, 1)
        )

    def roles_named(self) -> int:
        """How many of head, relation and tail have a usual name here. node1 may be an entity."""
        wordy = {word for word in self.places if word.isalpha() and len(word) > 2}
        return sum(bool(wordy & words) for words in _words())

    def add_extras(self, layout: Layout) -> Layout:
        """Find the columns that qualify the head, relation and tail, or the whole row."""
        words, places = layouts()["columns"], layout.places
        for role in filter(places.__contains__, ROLES):
            name = self.names[places[role]]
            stem = re.sub(f"({'|'.join(words['id'])})$", "", plain(name), count=1) or plain(name)
            for extra in ("label",) if role == "relation" else ("label", "type"):
                self._take(places, f"{role}_{extra}", (stem + word for word in words[extra]))
            if space := id_space(name):
                layout.id_spaces[role] = space
        self._take(places, "negated", words["negation"])
        truth = self.find(words["truth"], places.values())
        if truth is not None and "negated" not in places and self.holds_truth(truth):
            places["truth"] = truth
        return layout

    def holds_truth(self, place: int) -> bool:
        words, values = layouts()["columns"], {cell.lower() for cell in self.sample(place)}
        return bool(values) and values <= {*words["yes"], *words["no"]}

    def _take(self, places: dict[str, int], role: str, words: Iterable[str]) -> None:
        if role not in places and (place := self.find(words, places.values())) is not None:
            places[role] = place

    def _fit(self, family: dict[str, Any]) -> tuple[int, Layout] | None:
        words = layouts()["columns"]
        pairs = (
            (self.find([head + suffix]), self.find([tail + suffix]))
            for head, tail in family["ends"]
            for suffix in words["id"]
        )
        found = ((h, t) for h, t in pairs if h is not None and t is not None)
        if not (ends := next((pair for pair in found if not self._is_period(pair)), None)):
            return None
        places = {"head": ends[0], "tail": ends[1]}
        for role, word in family.get("extras", {}).items():
            self._take(places, role, [word])
        merit = 0
        for names, worth in ((family["relation"], 2), (words["relation"], 1)):
            spelt = [name + suffix for name in names for suffix in ("", *words["id"])]
            self._take(places, "relation", filter(self._may_be_relation, spelt))
            merit = merit or worth * ("relation" in places)
        vague = [word for word in words["vague"] if self._may_be_relation(word)]
        if self.find(["type"]) is not None and "relationship" in self.sample(
            self.places["type"][0]
        ):
            vague.remove("type")  # APOC's JSON tells nodes from relationships by it
        if "relation" not in places and len(vague) == 1:
            self._take(places, "relation", vague)
            merit = 1
        return merit, Layout(family["name"], places, literals=family.get("literals"))

    def _may_be_relation(self, word: str) -> bool:
        if (place := self.find([word])) is None:
            return False
        words, values = layouts()["columns"], {cell.lower() for cell in self.sample(place)}
        if word in words["truth"] and self.holds_truth(place):
            return False
        return not values or not values <= set(words["not_relations"])

    def _is_period(self, pair: tuple[int, int]) -> bool:
        """`from` and `to` may hold the dates of a fact whose ends are in other columns."""
        cells = [cell for place in pair for cell in self.sample(place)]
        return len(self.names) > 3 and bool(cells) and all(map(_DATE.fullmatch, cells))

    def _mixed(self) -> list[Layout]:
        """Names from several families will do if there are no other columns."""
        places = [self.find(sorted(words)) for words in _words()]
        if sum(map(bool, self.names)) != 3 or None in places:
            return []
        found = {
            role: place for role, place in zip(ROLES, places, strict=True) if place is not None
        }
        return [Layout("a header of three known names", found)]


def _words() -> tuple[set[str], set[str], set[str]]:
    """Every name of the head, of the relation and of the tail."""
    families = layouts()["family"]
    heads, tails = zip(*(pair for family in families for pair in family["ends"]), strict=True)
    relations = {word for family in families for word in family["relation"]}
    return set(heads), relations | set(layouts()["columns"]["relation"]), set(tails)
