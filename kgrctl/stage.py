"""For plug-ins: what a stage is, and how stages are found."""

from .pipeline.stage import (
    Abandoned,
    Input,
    Job,
    Salvaged,
    Source,
    Stage,
    Values,
    call,
    find_stage,
    graphs_of,
    is_portable,
    names,
    plugin,
    registered,
    working_stages,
)

__all__ = [
    "Abandoned",
    "Input",
    "Job",
    "Salvaged",
    "Source",
    "Stage",
    "Values",
    "call",
    "find_stage",
    "graphs_of",
    "is_portable",
    "names",
    "plugin",
    "registered",
    "working_stages",
]
