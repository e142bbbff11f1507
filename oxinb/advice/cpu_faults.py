"""Finds the known faults of the CPU that would spoil the reference, and avoids them.

DirectML cannot stand in for it there: it often refuses the same nodes, or is right only by chance. The CPU's outputs
do not tell either, since memory that it leaves unwritten may hold the right values. So the operands decide.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from onnx import TensorProto, helper

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import Move, State
from oxinb.advice.reference import Reference, open_runner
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


def without_cpu_faults(model: Candidate, reference: Reference, fed: Inputs) -> Candidate:
    """Rewrite the nodes at which an input meets a fault of the CPU. Returns `model` if there are none."""
    candidate, state = model, State(model, model.provider, None, fed)
    try:
        for rule, shows in CPU_FAULTS:
            sites = [site for site in map(state.inlined.site, state.inlined.nodes) if rule.matches(site)]
            operands = _operands(state.inlined, sites, reference)
            ids = {site.node.name for site, shape, settings in operands if shows(site, shape, settings)}
            if ids and (change := rule.apply(state.inlined, ids)):
                candidate = candidate._changed((Move(rule.name, lambda _: None), change))
                state = State(candidate, model.provider, None, fed)
    except OxinbError:
        return model
    return candidate


def reference_doubt(original: Trial, fed: Inputs) -> str:
    """Say why the reference's values may be wrong. Empty if nothing suggests so, or DirectML gave the same."""
    if original.on_directml is OnDevice.AGREES:
        return ""
    doubts = [original.opinion.text] if original.opinion and not original.opinion.settled else []
    with suppress(OxinbError):
        graph = State(original.candidate, original.candidate.provider, None, fed).inlined
        doubts[:0] = filter(None, (dispute(graph.site(node)) for node in graph.nodes))
    return doubts[0] if doubts else ""


def _operands(
    graph: ModelGraph, sites: list[Site], reference: Reference
) -> Iterator[tuple[Site, Sequence[object], list[int]]]:
    """Yield each site with the shape of its first input and the values of its second, for each example.

    Values inside a subgraph cannot be exposed, so there only declared shapes and constants are given.
    """
    main = graph.main_ids
    yield from ((site, site.input(0).dims or (), site.constant(1)) for site in sites if site.node.name not in main)
    if not (sites := [site for site in sites if site.node.name in main]):
        return
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)

    def expose(op: str, name: str) -> str:
        proto.graph.node.append(helper.make_node(op, [name], [own := walk.fresh_name(op, taken)]))
        return proto.graph.output.add(name=own).name

    def expose_settings(site: Site) -> str:
        may_be_setting = site.has_input(1) and site.input(1).element in (TensorProto.INT64, TensorProto.UNDEFINED)
        return expose("Identity", site.node.input[1]) if may_be_setting else ""

    names = [(expose("Shape", site.node.input[0]), expose_settings(site)) for site in sites]
    # Sizes are the same in every build of the runtime, and this one needs no model sent to it.
    with open_runner(Engine.cpu(local_host()), graph.derive(proto), or_evaluator=True) as (run, _):
        for outputs in [run(example.feeds) for example in reference.examples]:
            for site, (shape, second) in zip(sites, names, strict=True):
                yield site, outputs[shape].tolist(), np.ravel(outputs.get(second, [])).tolist()
