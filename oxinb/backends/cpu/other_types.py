"""Computes a node in another type, where the CPU has no kernel for its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from oxinb.backends.kernels import Kernel, KernelTable, type_key
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import quantises
from oxinb.graph.site import Site
from oxinb.graph.values import type_name
from oxinb.rewrites.patch import Patch, patched, set_inputs
from oxinb.rewrites.retyping import INT8_SHIFT, Swap, keep_between_casts
from oxinb.rewrites.rule import Change
from oxinb.wording import count, listing

# For each type, those that hold all its values, the best first; and then those that hold most of them.
_WIDER = {
    **dict.fromkeys(("bool", "int4", "uint4", "int8", "int16"), ("int32", "int64", "float32")),
    **dict.fromkeys(("uint8", "uint16"), ("int32", "uint32", "int64", "float32")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "float64")),
    **dict.fromkeys(("float16", "bfloat16"), ("float32",)),
}
_NEAREST = {
    **dict.fromkeys(("int32", "uint32", "float64"), ("float32",)),
    **dict.fromkeys(("int64", "uint64"), ("int64", "float64", "float32")),
}
_ELEMENTS = {type_name(number): number for number in TensorProto.DataType.values()}


@dataclass(frozen=True)
class Retyping:
    """A change of types after which a `kernel` takes a node. `swaps` has the old and new type by type constraint."""

    kernel: Kernel
    swaps: Mapping[str, tuple[str, str]]

    @property
    def is_exact(self) -> bool:
        return not any(new in _NEAREST.get(old, ()) for old, new in self.swaps.values())


def retyping_for(types: Mapping[str, str], kernels: Sequence[Kernel], node: NodeProto) -> Retyping | None:
    """Find the least change to a node's `types`, by constraint, after which one of the kernels takes it."""
    ranked, quantised = [], quantises(node) or "Integer" in node.op_type
    for kernel in kernels:
        swaps, distance = {}, 0
        for constraint, old in types.items():
            if old not in (accepted := kernel.types.get(constraint, [old])):
                choices = ("uint8",) if quantised and old == "int8" else (*_WIDER.get(old, ()), *_NEAREST.get(old, ()))
                if not (new := next((choice for choice in choices if choice in accepted), None)):
                    break
                swaps[constraint], distance = (old, new), distance + 1 + choices.index(new)
        else:
            found = Retyping(kernel, swaps)
            ranked.append(((not found.is_exact, distance), found))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def in_other_types(graph: ModelGraph, sites: Sequence[Site], table: KernelTable, *, exact: bool) -> Change | None:
    """Put casts round those of the nodes that need them. With `exact`, only where no value can change."""
    found = {site.node.name: _needed_retyping(site, table) for site in sites}
    chosen = {name: retyping for name, retyping in found.items() if retyping and (retyping.is_exact or not exact)}
    if not chosen:
        return None
    nodes = [graph.by_id[name] for name in chosen]
    after, _ = patched(graph, nodes, lambda patch: _add_casts(patch, chosen[patch.site.node.name]))
    changes = (f"{old} {node.op_type} in {new}" for node in nodes for old, new in chosen[node.name].swaps.values())
    loss = "" if all(retyping.is_exact for retyping in chosen.values()) else ", which does not hold every value"
    return Change(
        f"Compute {listing(dict.fromkeys(changes), most=3)}{loss} ({count(len(nodes), 'node')}).", after.proto
    )


def _needed_retyping(site: Site, table: KernelTable) -> Retyping | None:
    operator = table.find(site)
    if not operator or site.key == "Cast" or any(walk.bodies(site.node)):
        return None
    if not (kernels := operator.kernels_at(site.opset)):
        return None
    types = {
        constraint: type_key(site.type_of(name))
        for constraints, names in ((kernels[0].outputs, site.node.output), (kernels[0].inputs, site.node.input))
        for constraint, name in zip(constraints, names, strict=False)
        if site.type_of(name).element
    }
    found = retyping_for(types, kernels, site.node)
    # The runtime widens float16 by itself.
    return found if found and any(old != "float16" for old, _ in found.swaps.values()) else None


def _add_casts(patch: Patch, retyping: Retyping) -> None:
    site, kernel = patch.site, retyping.kernel
    swaps = {constraint: (_ELEMENTS[old], _ELEMENTS[new]) for constraint, (old, new) in retyping.swaps.items()}

    def by_position(constraints: list[str], names: Sequence[str]) -> dict[int, Swap]:
        padded = constraints + constraints[-1:] * len(names)  # the last may be variadic
        return {at: swaps[padded[at]] for at, name in enumerate(names) if name and padded[at] in swaps}

    shifted = (at for at, constraint in enumerate(kernel.inputs) if retyping.swaps.get(constraint) == ("int8", "uint8"))
    zero_points = {at: patch.constant(INT8_SHIFT, "uint8") for at in shifted if not site.has_input(at)}
    inputs, outputs = by_position(kernel.inputs, site.node.input), by_position(kernel.outputs, site.node.output)
    set_inputs(keep_between_casts(patch, inputs, outputs), zero_points)
