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
from oxinb.rewrites.patch import Patch, patched
from oxinb.rewrites.rule import Change
from oxinb.wording import count, listing

# Each holds every value of the type, the best first.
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
_SHIFT = 128  # added to quantised int8 values and to their zero point, it gives the same numbers in uint8
_ELEMENTS = {type_name(number): number for number in TensorProto.DataType.values()}


@dataclass(frozen=True)
class Retyping:
    """`swaps` has the old and the new type for each type constraint of the `kernel` that changes."""

    kernel: Kernel
    swaps: Mapping[str, tuple[str, str]]

    @property
    def is_exact(self) -> bool:
        return not any(new in _NEAREST.get(old, ()) for old, new in self.swaps.values())


def retyping_for(types: Mapping[str, str], kernels: Sequence[Kernel], node: NodeProto) -> Retyping | None:
    """The least change to a node's `types`, which are by constraint, after which one of the kernels takes it."""
    ranked, quantised = [], quantises(node) or "Integer" in node.op_type
    for kernel in kernels:
        swaps, distance = {}, 0
        for constraint, old in types.items():
            if old not in (accepted := kernel.types.get(constraint, [old])):
                choices = ("uint8",) if quantised and old == "int8" else (*_WIDER.get(old, ()), *_NEAREST.get(old, ()))
                if not (new := next((each for each in choices if each in accepted), None)):
                    break
                swaps[constraint], distance = (old, new), distance + 1 + choices.index(new)
        else:
            found = Retyping(kernel, swaps)
            ranked.append(((not found.is_exact, distance), found))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def in_other_types(graph: ModelGraph, sites: Sequence[Site], table: KernelTable, *, exact: bool) -> Change | None:
    """Puts casts round those of the nodes that need them. With `exact`, only where no value can change."""
    found = {site.node.name: _retyping(site, table) for site in sites}
    chosen = {name: each for name, each in found.items() if each and (each.is_exact or not exact)}
    if not chosen:
        return None
    nodes = [graph.by_id[name] for name in chosen]
    after, _ = patched(graph, nodes, lambda patch: _with_casts(patch, chosen[patch.site.node.name]))
    said = (f"{old} {node.op_type} in {new}" for node in nodes for old, new in chosen[node.name].swaps.values())
    loss = "" if all(each.is_exact for each in chosen.values()) else ", which does not hold every value"
    return Change(f"Compute {listing(dict.fromkeys(said), most=3)}{loss} ({count(len(nodes), 'node')}).", after.proto)


def _retyping(site: Site, table: KernelTable) -> Retyping | None:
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


def _with_casts(patch: Patch, retyping: Retyping) -> None:
    site, kernel = patch.site, retyping.kernel

    def swap(constraints: list[str], at: int) -> tuple[str, str] | None:
        return retyping.swaps.get(constraints[min(at, len(constraints) - 1)])  # the last may be variadic

    inputs = [*site.node.input, *[""] * (len(kernel.inputs) - len(site.node.input))]
    for at, name in enumerate(inputs):
        if name and (types := swap(kernel.inputs, at)):
            inputs[at] = _converted(patch, name, *types)
        elif swap(kernel.inputs, at) == ("int8", "uint8"):  # a zero point that was left out
            inputs[at] = patch.constant(_SHIFT, "uint8")
    node = patch.keep()
    node.input[:] = inputs
    for at, name in enumerate(site.node.output):
        if name and (types := swap(kernel.outputs, at)):
            node.output[at] = patch.fresh(types[1])
            _converted(patch, node.output[at], *types[::-1], to=name)
            for attribute in (each for each in node.attribute if each.name == "dtype"):
                attribute.i = _ELEMENTS[types[1]]


def _converted(patch: Patch, name: str, old: str, new: str, to: str = "") -> str:
    if {old, new} == {"int8", "uint8"}:
        shift = patch.constant(_SHIFT if old == "int8" else -_SHIFT, "int32")
        name = patch.add("Add", patch.add("Cast", name, to_=TensorProto.INT32), shift)
    return patch.add("Cast", name, to=to, to_=_ELEMENTS[new])
