"""Deletes the declared sizes that no longer hold, as after a batch axis was made dynamic by hand."""

from oxinb.advice.fix import Fix
from oxinb.graph.graph import ModelGraph
from oxinb.rewrites.rule import Change


def change(graph: ModelGraph) -> Change:
    """A graph that is for rewriting has lost them already."""
    return Change("Delete the declared sizes (value_info) that do not follow from the inputs.", graph.proto)


FIX = Fix("stale-shapes", lambda case: change(case.graph) if case.warned_of("stale-shape") else None)
