"""All that is known of one node, for the panel beside the graph."""

import math
from functools import lru_cache

from oxinb.backends.directml.descriptors.descriptor import derive
from oxinb.backends.directml.descriptors.node import Node
from oxinb.graph.walk import MAIN
from oxinb.placement.descriptors import described_node, has_descriptors
from oxinb.placement.rows import WiringRow
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.graph.colouring import Columns, value_text
from oxinb.views.graph.network import Network
from oxinb.wording import count, size

Section = tuple[str, list[tuple[str, str]]]


def node_details(network: Network, node: int, columns: Columns) -> list[Section]:
    """Titled sections of (label, text) rows. A row without a label is a sentence."""
    row = network.rows[node]
    wiring = network.wiring[row.id] if node < network.placed else WiringRow(row.id, [], [], {}, 0)

    def values(names: list[str]) -> list[tuple[str, str]]:
        found = (network.values.get(network.find(row.graph, name)) for name in names)
        return [(each.name, f"{each.type} {each.shape} {each.role}".strip()) for each in found if each]

    why = [("reason", row.reason), ("", row.detail)]
    if fallback := network.fallbacks.get(node):
        why.append(("estimated cost", f"number {fallback.rank:,} of {count(len(network.fallbacks), 'fallback')}"))
        if fallback.crossings:
            why.append(("causes", f"{count(fallback.crossings, 'copy', 'copies')}, {size(fallback.bytes)}"))
    flops = row.flops
    about = [
        ("device", f"{network.device_label(row.device)} ({network.placement.source})"),
        ("domain", row.domain),
        ("inside", "" if row.graph == MAIN else network.graph_title(row.graph)),
        ("partition", str(row.partition) if row.partition >= 0 else ""),
        ("arithmetic", "unknown" if math.isnan(flops) else f"about {flops:,.0f} operations" if flops else ""),
    ]
    sections = [
        ("Why it is on the CPU, and what to do" if row.device == CPU else "Origin", [r for r in why if r[1]]),
        ("Warnings", [("", each.detail) for each in network.warnings.get(row.id, ())]),
        ("Results", [(title, value_text(each[row.id])) for title, each in columns.items() if row.id in each]),
        ("Placement", [each for each in about if each[1]]),
        ("Attributes", list(wiring.attributes.items())),
        ("Inputs", values(wiring.inputs)),
        ("Outputs", values(wiring.outputs)),
    ]
    if row.device == DIRECTML and has_descriptors(network.placement):
        described = described_node(row, wiring, lambda name: network.values.get(network.find(row.graph, name)))
        sections.append(("DirectML descriptor", _descriptor_rows(described)))
    return [section for section in sections if section[1]]


@lru_cache(maxsize=1024)  # a report asks for every node, and a large model repeats a few kinds
def _descriptor_rows(node: Node) -> list[tuple[str, str]]:
    found = derive(node)
    if found is None:
        return []
    return [("operator", found.operator), ("struct", found.struct), *found._rows(), ("", " ".join(found.notes))]
