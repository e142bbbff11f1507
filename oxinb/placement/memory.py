"""Estimates a model's GPU memory from its placed graph, without running it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oxinb.graph.walk import MAIN
from oxinb.placement.rows import NodeRow, ValueRow, WiringRow
from oxinb.runtime.providers import CPU

_SMALLEST_BUFFER = 2**16


@dataclass(frozen=True)
class MemoryRow:
    part: str
    mb: float


@dataclass(frozen=True)
class Estimate:
    """In bytes. `activations` are the buffers that the runtime's pool comes to hold, less the `cache`.

    alive: by node id, the tensors that exist while it runs.  unsized: how many could not be counted.
    """

    weights: float
    activations: float
    cache: float
    weights_on_cpu: float
    alive: dict[str, float]
    unsized: int

    @property
    def parts(self) -> dict[str, float]:
        return {"weights": self.weights, "activations": self.activations, "cache": self.cache}


def estimate(nodes: Sequence[NodeRow], wiring: Sequence[WiringRow], values: Sequence[ValueRow]) -> Estimate:
    """`wiring` is in running order. A value is on the GPU if a node there reads or writes it."""
    on_gpu = {node.id: node.op for node in nodes if node.device != CPU}
    touched = {name for node in wiring if node.id in on_gpu for name in (*node.inputs, *node.outputs)}
    weights = [value for value in values if value.role == "constant"]
    tensors = {value.name: value for value in values if value.role != "constant" and value.name in touched}
    sized = {name: value for name, value in tensors.items() if not math.isnan(value.bytes)}
    made, freed = _lifetimes(wiring, sized)
    alive, total, in_use, pool = {}, 0.0, Counter[int](), Counter[int]()
    for position, node in enumerate(wiring):
        for size in made[position]:
            total += size
            in_use[buffer := _buffer(size)] += 1
            pool[buffer] = max(pool[buffer], in_use[buffer])
        alive[node.id] = total
        total -= sum(freed[position])
        in_use.subtract(map(_buffer, freed[position]))
    for node in (node for node in wiring if node.id in on_gpu and _copies_weights(on_gpu[node.id], node)):
        pool[_buffer(_bytes(value for value in weights if value.name in node.inputs))] += 1
    cache = _bytes(value for value in sized.values() if value.is_state)
    return Estimate(
        weights=_bytes(value for value in weights if value.name in touched),
        activations=sum(pool.elements()) - cache if sized or not tensors else math.nan,
        cache=cache,
        weights_on_cpu=_bytes(value for value in weights if value.name not in touched),
        alive=alive,
        unsized=len(tensors) - len(sized),
    )


def _copies_weights(op: str, node: WiringRow) -> bool:
    """Whether its kernel keeps one more buffer, of the size of its weights."""
    return op == "GRU" or (op == "LSTM" and node.attributes.get("direction") == "bidirectional")


def _lifetimes(
    wiring: Sequence[WiringRow], tensors: dict[str, ValueRow]
) -> tuple[dict[int, list[float]], dict[int, list[float]]]:
    """By a node's position, the sizes that are made for it and freed after it. Inputs and outputs are never freed."""
    first, last = dict[str, int](), dict[str, int]()
    for position, node in enumerate(wiring):
        for name in (*node.inputs, *node.outputs):
            first.setdefault(name, position)
            last[name] = position
    made, freed = defaultdict(list), defaultdict(list)
    for name, value in tensors.items():
        role = value.role if value.graph == MAIN else ""
        made[0 if role == "input" else first[name]].append(_bytes([value]))
        if not role:
            freed[last[name]].append(_bytes([value]))
    return made, freed


def _buffer(size: float) -> int:
    """DirectML's provider rounds up to a power of two, and reuses a buffer only for the same rounded size."""
    return max(_SMALLEST_BUFFER, 1 << (math.ceil(size) - 1).bit_length()) if size else 0


def _bytes(values: Iterable[ValueRow]) -> float:
    """numpy gives a byte to each element of 4 bits, and the runtime packs them."""
    known = (value for value in values if not math.isnan(value.bytes))
    return float(sum(value.bytes / (2 if value.type in ("int4", "uint4") else 1) for value in known))
