"""Finds out whether a known fault of the CPU spoils the reference.

DirectML cannot stand in for it there: it often refuses the same nodes, or is right only by chance. The CPU's outputs
do not tell either, since memory that it leaves unwritten may hold the right values. So the operands decide.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from onnx import TensorProto, helper

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import Move, State
from oxinb.advice.reference import Reference, running
from oxinb.advice.trial import OnDevice, Trial
from oxinb.errors import OxinbError
from oxinb.execution.judging.disputes import dispute
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.model.inputs.request import Inputs
from oxinb.rewrites.cpu_faults import CPU_FAULTS
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host


def mended(model: Candidate, reference: Reference, fed: Inputs) -> Candidate:
    """Rewrite the nodes at which an input meets such a fault. Returns `model` itself if there are none."""
    candidate, state = model, State(model, model.provider, None, fed)
    try:
        for rule, shows in CPU_FAULTS:
            sites = [site for site in map(state.inlined.site, state.inlined.nodes) if rule.matches(site)]
            ids = {each[0].node.name for each in _operands(state.inlined, sites, reference) if shows(*each)}
            if ids and (change := rule.apply(state.inlined, ids)):
                candidate = candidate._changed((Move(rule.name, lambda _: None), change))
                state = State(candidate, model.provider, None, fed)
    except OxinbError:
        return model
    return candidate


def doubt(original: Trial, fed: Inputs) -> str:
    """Say why the reference may not be the right answer, where DirectML was not seen to share it."""
    if original.on_directml is OnDevice.AGREES:
        return ""
    found = [original.opinion.text] if original.opinion and not original.opinion.settled else []
    with suppress(OxinbError):
        graph = State(original.candidate, original.candidate.provider, None, fed).inlined
        found[:0] = filter(None, (dispute(graph.site(node)) for node in graph.nodes))
    return found[0] if found else ""


def _operands(
    graph: ModelGraph, sites: list[Site], reference: Reference
) -> Iterator[tuple[Site, Sequence[object], list[int]]]:
    """The first input's sizes and the second's values, on each example. In a subgraph, only what is known unrun."""
    main = graph.main_ids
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
    # Sizes are the same in every build of the runtime, and this one needs no model sent to it.
    with running(Engine.cpu(local_host()), graph.derive(proto), or_evaluator=True) as (run, _):
        for found in [run(example.feeds) for example in reference.examples]:
            for site, (shape, second) in zip(sites, names, strict=True):
                yield site, found[shape].tolist(), np.ravel(found.get(second, [])).tolist()
