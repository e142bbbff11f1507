"""The two ways in which DirectML has been seen to mishandle a Split in a fused graph."""

from collections.abc import Mapping

from oxinb.graph.inference import Site
from oxinb.placement.tracing import links
from oxinb.runtime.providers import DIRECTML


def gates_itself(site: Site) -> bool:
    """One part times the Sigmoid of another, which DirectML seems to take for x * Sigmoid(x)."""
    graph = links(site.known)
    for part in site.node.output:
        others = set(site.node.output) - {part}
        for gate in (node.output[0] for node in graph.readers.get(part, ()) if node.op_type == "Sigmoid"):
            reader = graph.only_reader(gate)
            if reader and reader.op_type == "Mul" and others & set(reader.input):
                return True
    return False


def drops_parts(site: Site, devices: Mapping[str, str]) -> bool:
    """Only one part is used, it is contiguous, and both it and the whole stay inside the fused graph."""
    graph, whole = links(site.known), site.node.input[0]
    read = [part for part in site.node.output if graph.is_read(part)]
    source = graph.producer.get(whole)
    return (
        len(site.node.output) > len(read) == 1
        and read[0] not in graph.outputs
        and source is not None
        and devices[source.name] == DIRECTML
        and graph.only_reader(whole) is not None
        and all(size == 1 for size in (site.input(0).dims or ())[: site.get("axis")])
    )
