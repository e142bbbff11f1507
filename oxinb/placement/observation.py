"""Reads each node's device from the runtime's own record."""

from collections import Counter, defaultdict

from oxinb.graph.graph import ModelGraph
from oxinb.placement.optimised.placed_graph import PlacedGraph, placed_graph
from oxinb.placement.optimised.runtime_graph import runtime_graph
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU


def observe(engine: Engine, file: ModelGraph, *, with_weights: bool) -> tuple[PlacedGraph, dict[str, str]]:
    """The placed graph, and each node's device by id."""
    placed = placed_graph(engine, file, with_weights=with_weights)
    if placed.failure and not placed.assignment and not placed.optimised:
        raise RuntimeFailure(placed.failure)
    devices = _from_record(placed) if placed.optimised else {}
    if len(devices) < len(placed.links):
        # Ask again, about the placed graph itself, in which every node has a name.
        named = placed if with_weights else placed_graph(engine, file, with_weights=True)
        again = runtime_graph(engine.with_options(optimization="none"), named.graph).assignment
        devices = {name: device for device, _, name in again} | devices
    return placed, {node_id: devices.get(node_id, CPU) for node_id in placed.links}


def _from_record(placed: PlacedGraph) -> dict[str, str]:
    """The nodes that the record leaves no doubt about.

    It knows a node by operator and name, and expanded functions' nodes have no names.
    It omits the float16 nodes that reach the CPU by being widened.
    """
    recorded: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for device, op, name in placed.assignment:
        recorded[op, name][device] += 1
    alike = defaultdict(list)
    for node in placed.graph.nodes:
        alike[node.op_type, placed.links[node.name].runtime_name].append(node.name)
    devices = {}
    for key, ids in alike.items():
        elsewhere = {device: number for device, number in recorded[key].items() if device != CPU}
        if not elsewhere or (not recorded[key][CPU] and sum(elsewhere.values()) >= len(ids)):
            devices.update(dict.fromkeys(ids, next(iter(elsewhere), CPU)))
    return devices
