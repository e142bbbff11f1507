"""Finds the outputs that depend on quantised values, and the metric that judges them by default."""

from oxinb.execution.judging.metric import SIMILARITY, Metric
from oxinb.graph import flow
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.model.inputs.roles import says
from oxinb.rewrites.opsets.inlining import as_inlined

SIMILAR = 0.99


def similarity_metric(changed: ModelGraph, original: ModelGraph | None = None, least: float = SIMILAR) -> Metric | None:
    """Build the similarity metric for outputs that are quantised in `changed` but not in `original`, if any."""
    new = _quantised_outputs(changed) - (_quantised_outputs(original) if original else set())
    exempt = (original or changed).outputs.keys() - new
    return Metric(SIMILARITY, least, exempt=tuple(sorted(exempt))) if new else None


def _quantised_outputs(graph: ModelGraph) -> set[str]:
    def quantised(site: Site, _: str, read: int) -> int:
        return read or bool(says(site.node.op_type, "quantize|qlinear|integer|nbits|bnb4|^qgemm|^qattention"))

    levels = flow.spread(as_inlined(graph), {}, quantised)
    return {name for name in graph.outputs if levels.get(name)}
