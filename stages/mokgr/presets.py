"""Defaults by dataset and device. The values are in presets.toml; the rules' tests are here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgrctl.config import read_toml
from kgrctl.errors import UserError
from kgrctl.stage import Values

from .config import MokgrConfig
from .starts import ATTRIBUTES, PRETRAINING, SHIPPED_SHAPE, inherited, needs_scratch, stored_config

Counts = Mapping[str, Any]  # the results of `prep`
TABLES = read_toml(Path(__file__).with_suffix(".toml"))
LIMITS = TABLES["limits"]
PAPER_EPOCHS, LENGTH_EXPERTS = 300, 4


def few_triples_per_relation(data: Counts) -> bool:
    return data["train"] < LIMITS["triples_per_relation"] * data["relations"]


def small_and_dense(data: Counts) -> bool:
    small = data["entities"] < LIMITS["small_entities"]
    return small and 2 * data["train"] > LIMITS["dense_degree"] * data["entities"]


def large(data: Counts) -> bool:
    """Whether a query could reach a great many entities. Those beyond its reach cost nothing."""
    big = data["entities"] > LIMITS["large_entities"] or data["train"] > LIMITS["large_triples"]
    return big and data["profile"]["degree"]["of_a_neighbour"] > LIMITS["hub_degree"]


def large_with_many_relations(data: Counts) -> bool:
    return large(data) and data["relations"] > LIMITS["many_relations"]


RULES = few_triples_per_relation, small_and_dense, large, large_with_many_relations


def preset(given: Values, data: Counts, device: str) -> Values:
    inputs = data.get("inputs", {})
    if (earlier := inputs.get("start")) and earlier.stage not in PRETRAINING:
        start = stored_config(earlier)
        if start.start == "scratch":
            whole = from_scratch(given | {"preset": start.preset}, data, device)
        else:
            whole = from_pretrained(given | {"text": start.text}, data, device)
        return update(whole) | inherited(start, given, inputs)
    if not earlier and given.get("start", usual_start(given, data, device)) == "scratch":
        return from_scratch(given, data, device)
    if given.get("preset") == "paper":
        raise UserError("The paper's model starts from scratch. Drop --start or --preset.")
    start = stored_config(earlier) if earlier else SHIPPED_SHAPE.config
    values = from_pretrained(given, data, device)
    chosen = values | given
    layers = max(start.max_length, chosen.get("max_length", 0))  # they can be added, but not cut
    values |= {"max_length": layers, "min_length": start.min_length + layers - start.max_length}
    free = {name: chosen[name] for name in ATTRIBUTES if name in chosen}
    start = replace(start, max_length=layers, min_length=values["min_length"], **free)
    return inherited(start, given, inputs) | values


def usual_start(given: Values, data: Counts, device: str) -> str:
    if given.get("preset") == "paper" or needs_scratch(given, data.get("inputs", {})):
        return "scratch"
    benchmark = data.get("benchmark")
    tuned = device in TABLES["benchmark"].get(benchmark, {})
    better_so = tuned and benchmark not in TABLES["better_pretrained"][device]
    return "scratch" if better_so and not any(map(given.get, ATTRIBUTES)) else "pretrained"


def from_pretrained(given: Values, data: Counts, device: str) -> Values:
    """As many queries as the graph has things to teach, up to a fixed number."""
    if "profile" not in data:  # it is not prepared yet
        return {}
    table, edges = TABLES["pretrained"], 2 * data["train"]
    values = table["any"] | table[device]
    few_hubs = data["profile"]["degree"]["of_a_neighbour"] < LIMITS["few_hubs_degree"]
    deep = few_hubs and depth(data, "cpu") > SHIPPED_SHAPE.max_length and not given.get("text")
    if deep:  # with text, links bring far answers near
        values["max_length"] = depth(data, "cpu")
    if deep or edges > LIMITS["dense_degree"] * data["entities"]:
        values = _with_budgets(values | table["wide"], at_the_ends=1)
    values["types"] = bool(data.get("types"))
    values["numbers"] = bool(data.get("attributes", {}).get("numeric_attributes"))
    passes, more, most = (values.pop(key) for key in ("passes", "more", "most"))
    queries = min(passes * edges + more, most) * (table["with_text"] if given.get("text") else 1)
    queries = min(queries, LIMITS["most_tuning_epochs"] * edges)
    return values | _steps(queries, edges, values)


def update(values: Values) -> Values:
    """A trained model needs only a short and gentle run."""
    table = TABLES["update"]
    shares = {name: values.get(name, getattr(MokgrConfig, name)) * table[name] for name in table}
    return values | shares | {"validations": 1}


def from_scratch(given: Values, data: Counts, device: str) -> Values:
    benchmark = data.get("benchmark") or ""
    if given.get("preset") == "paper":
        return paper(benchmark)
    if "profile" not in data:  # it is not prepared yet, and only the user's options are checked
        return {"max_length": max(2, given.get("min_length", 0))}
    values = TABLES["device"][device] | {"max_length": depth(data, device)}
    for rule in RULES:
        if rule(data):
            table = TABLES["rule"][rule.__name__]
            values |= {k: v for k, v in table.items() if k not in TABLES["device"]}
            values |= table.get(device, {})
    if tuned := TABLES["benchmark"].get(benchmark, {}).get(device):
        values |= TABLES["any_benchmark"] | tuned
    else:
        values |= schedule(data, values, device)
    if values["max_length"] > LIMITS["depth"][1]:  # only the deepest layers are length experts
        values["min_length"] = max(2, (values | given)["max_length"] - LENGTH_EXPERTS + 1)
    return _with_budgets(values)


def depth(data: Counts, device: str) -> int:
    """Layers, from how far validation answers lie. A GPU affords one more."""
    shares = dict(data["profile"]["valid_hops"])
    beyond = shares.pop("more", 0) >= LIMITS["answers_beyond_reach"]
    usual = (
        int(hops) for hops, share in shares.items() if share >= LIMITS["answers_at_a_distance"]
    )
    least, most = LIMITS["depth"]
    return min(max(max(usual, default=3) + beyond, least), most) + (device == "cuda")


def query_cost(data: Counts, values: Values) -> float:
    """In node updates. A message costs a tenth of one, and an entity of a dense table half that."""
    entities, layers = data["entities"], values["max_length"]
    if edges := values.get("edge_budget"):
        return layers * (values["budget"] * layers + edges / 10)
    kept = min(entities, LIMITS["nodes_per_layer"] * layers)
    touched = min(2 * data["train"], kept * data["profile"]["degree"]["of_a_neighbour"] / 4)
    return layers * (kept + min(entities, touched) + touched / 10) + min(entities, 2**17) / 20


def schedule(data: Counts, values: Values, device: str) -> Values:
    """As many queries as a fixed amount of work allows, and as the graph has things to teach."""
    edges = 2 * data["train"]
    passes, more = LIMITS["enough" if values.get("profiles", True) else "enough_without_profiles"]
    affordable = max(LIMITS["work"][device] / query_cost(data, values), LIMITS["fewest_queries"])
    queries = min(affordable, passes * edges + more, LIMITS["most_epochs"] * edges)
    return _steps(queries, edges, values)


def _steps(queries: float, edges: int, values: Values) -> Values:
    batch = min(values["batch_size"], max(4, edges // LIMITS["steps_per_epoch"]))
    found = {"epochs": round(queries / edges, 3) or queries / edges, "batch_size": batch}
    return found | ({"muon": 0} if batch < LIMITS["muon_batch"] else {})


def paper(benchmark: str) -> Values:
    known = TABLES["paper"]["benchmark"]
    values = TABLES["paper"]["model"] | known.get(benchmark, known["wn18rr"])
    share = values.pop("share")
    values |= {"lr_decay": round(values.pop("decay") ** (1 / share), 6)}
    values |= {"epochs": round(PAPER_EPOCHS * share, 6)}
    values["weight_decay"] /= values["batch_size"]  # their loss is a sum, ours a mean
    return _with_budgets(values)


def _with_budgets(values: Values, at_the_ends: float = 0.5) -> Values:
    end = int(at_the_ends * (peak := values.pop("budget")))
    return values | {"budget_start": end, "budget_peak": peak, "budget_end": end}
