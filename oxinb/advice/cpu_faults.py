"""Finds out whether a known fault of the CPU spoils the reference.

DirectML cannot stand in for it there: it often refuses the same nodes, or is right only by chance. The CPU's outputs
do not tell either, since memory that it leaves unwritten may hold the right values. So the operands decide.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import Case, Fix
from oxinb.advice.reference import Reference, running
from oxinb.advice.verification import Outcome, Verifier
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.rewrites.cpu_faults import CPU_FAULTS


class Mended(NamedTuple):
    """`verifier` goes by `candidate`. `original` is how the model without its fixes does on the CPU."""

    candidate: Candidate
    verifier: Verifier
    original: Outcome


def mend(model: Candidate, verifier: Verifier, verifier_of: Callable[[Candidate], Verifier]) -> Mended | None:
    """None where no input meets such a fault."""
    candidate, case = model, Case(model, model.provider, None, verifier.fed)
    with suppress(OxinbError):
        for rule, shows in CPU_FAULTS:
            sites = [site for site in map(case.inlined.site, case.inlined.nodes) if rule.matches(site)]
            ids = {each[0].node.name for each in _operands(case.inlined, sites, verifier.reference) if shows(*each)}
            if ids and (change := rule.apply(case.inlined, ids)):
                candidate = candidate._changed(Fix(rule.name, lambda _: None), change)
                case = Case(candidate, model.provider, None, verifier.fed)
        # Random outputs are objected to, whatever the reference.
        if candidate is not model and not (other := verifier_of(candidate)).is_right(candidate).objection:
            error = verifier.is_right(candidate).error
            original = Outcome(math.inf if math.isnan(error) else error, objection="It meets a fault of the CPU.")
            return Mended(candidate, other, original)
    return None


def _operands(
    graph: ModelGraph, sites: list[Site], reference: Reference
) -> Iterator[tuple[Site, Sequence[object], list[int]]]:
    """The first input's sizes and the second's values, on each example. In a subgraph, only what is known unrun."""
    main = {node.name for node in graph.main_nodes}
    yield from ((each, each.input(0).dims or (), each.constant(1)) for each in sites if each.node.name not in main)
    if not (sites := [each for each in sites if each.node.name in main]):
        return
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)

    def exposed(op: str, name: str) -> str:
        proto.graph.node.append(helper.make_node(op, [name], [own := walk.fresh_name(op, taken)]))
        return proto.graph.output.add(name=own).name

    def settings(site: Site) -> str:
        may_be_setting = site.has_input(1) and site.input(1).element in (TensorProto.INT64, TensorProto.UNDEFINED)
        return exposed("Identity", site.node.input[1]) if may_be_setting else ""

    names = [(exposed("Shape", each.node.input[0]), settings(each)) for each in sites]
    with running(reference.engine, graph.derive(proto), or_evaluator=True) as (run, _):
        for found in [run(example.feeds) for example in reference.examples]:
            for site, (shape, second) in zip(sites, names, strict=True):
                yield site, found[shape].tolist(), np.ravel(found.get(second, [])).tolist()
