"""The plain form of a model that the CPU cannot run: a copy with the offending nodes written in operators that it has.

A CPU session that fails asks for it, so a model that the CPU runs never comes here.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from oxinb.backends.cpu.other_types import in_other_types
from oxinb.backends.kernels import KernelTable, cpu_kernels
from oxinb.graph.functions import runtime_can_expand
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.staged import StagedGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.rewrites import batch_first, float64_cos, fused_operators, group_norm, inverse_rfft
from oxinb.rewrites.dimension_names import DISTINCT_NAMES, with_distinct_names
from oxinb.rewrites.opsets.inlining import expand, inlined
from oxinb.rewrites.patch import patched
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.runtime.failures import RuntimeFailure, Stage
from oxinb.runtime.host import Host
from oxinb.runtime.session import PlainForm

RULES = (*fused_operators.RULES, group_norm.RULE, inverse_rfft.RULE, batch_first.RULE, float64_cos.RULE)


def plain_form(
    file: ModelGraph, table: KernelTable, among: Callable[[Site], object] = lambda _: True, *, exact: bool = False
) -> Change | None:
    """Rewrite the nodes that a CPU with these kernels cannot run. With `exact`, none gets a narrower type."""
    graph, descriptions = inlined(file), []

    def sites() -> list[Site]:
        return [site for site in map(graph.site, graph.nodes) if among(site)]

    # The type of a node's input may be known only once the node before it is rewritten.
    for _ in graph.nodes:
        before = graph
        for rule in RULES:
            if (change := rule.apply(graph, {site.node.name for site in sites()})) and change.proto:
                graph = graph.derive(change.proto)
                descriptions.append(change.description)
        if graph is before:
            break
    # The runtime would write these out, and may then lack a type in their bodies.
    functions = (site.node for site in sites() if not table.find(site) and runtime_can_expand(site))
    before, graph = graph, patched(graph, functions, expand)[0]
    if change := in_other_types(graph, sites(), table, exact=exact):
        return Change(" ".join([*descriptions, change.description]), change.proto)
    return Change(" ".join(descriptions), before.proto) if descriptions else None


def plain_form_after(failure: RuntimeFailure, graph: ModelGraph, feeds: Feeds, host: Host) -> PlainForm | None:
    """Find what the CPU may run in place of a graph on which it has failed. None if there is nothing."""
    with suppress(CannotFix, ArithmeticError, LookupError, TypeError, ValueError):  # the failure says what is malformed
        if failure.stage is Stage.CREATION and (change := plain_form(graph, cpu_kernels(host))) and change.proto:
            return PlainForm(graph.derive(change.proto), (change.description,), failure)
        if failure.misplans_buffers:
            return PlainForm(_with_distinct_names(graph.with_shapes(shapes_of(feeds))), (DISTINCT_NAMES,), failure)
    return None


def _with_distinct_names(graph: ModelGraph) -> ModelGraph:
    if isinstance(graph, StagedGraph):
        return graph.with_parts(lambda part: replace(part, graph=_with_distinct_names(part.graph)))
    return graph.derive(with_distinct_names(graph))
