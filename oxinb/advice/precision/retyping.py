"""Describes nodes as they would be in another type, for the moves that change types."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from onnx import ModelProto, TensorProto

from oxinb.advice.move import State
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import ValueType, type_name
from oxinb.rewrites.retyping import Slots, retyped


@dataclass(frozen=True)
class Retyped(Site):
    """A node as it would be after `swaps` of one element type for another. Rules can be asked about it."""

    swaps: Mapping[int, int]

    @cached_property
    def slots(self) -> Slots:
        """The new type of each input and of each output that changes, by its position."""
        inputs, outputs, accepted = _signature(self)
        on_host = host_inputs(self)
        # What only describes the work, such as Slice's ends or Resize's region, stays as it is.
        working = {*outputs, *(constraint for at, constraint in enumerate(inputs) if at not in on_host)}

        def changing(names: list[str], constraints: list[str]) -> Iterator[tuple[int, int]]:
            for at, name in enumerate(names if constraints else []):
                constraint, old = constraints[min(at, len(constraints) - 1)], Site.type_of(self, name)
                new = self.swaps.get(old.element) if old.kind == "tensor" else None
                if new and constraint in working and type_name(new) in accepted.get(constraint, ()):
                    yield at, new

        return dict(changing(list(self.node.input), inputs)), dict(changing(list(self.node.output), outputs))

    @cached_property
    def changed(self) -> dict[str, int]:
        """The new type of each value that changes, by its name."""
        sides = zip((self.node.input, self.node.output), self.slots, strict=True)
        return {names[at]: new for names, slots in sides for at, new in slots.items()}

    def type_of(self, name: str) -> ValueType:
        old = super().type_of(name)
        return replace(old, element=self.changed.get(name, old.element))

    def input(self, index: int) -> ValueType:
        old = super().input(index)
        return replace(old, element=self.slots[0].get(index, old.element))


def _signature(site: Site) -> tuple[list[str], list[str], Mapping[str, list[str]]]:
    """Return the type constraint of each input and output, and the types that each constraint accepts."""
    if any(walk.bodies(site.node)) or site.node.op_type == "Constant":
        return [], [], {}
    if schema := site.schema:
        names = {f"tensor({name.lower()})": type_name(number) for name, number in TensorProto.DataType.items()}
        accepted = {
            constraint.type_param_str: [names.get(text, text) for text in constraint.allowed_type_strs]
            for constraint in schema.type_constraints
        }
        return [formal.type_str for formal in schema.inputs], [formal.type_str for formal in schema.outputs], accepted
    operator = directml_kernels().find(site)
    kernels = operator.kernels_at(site.opset) if operator else []
    return (kernels[0].inputs, kernels[0].outputs, kernels[0].types) if kernels else ([], [], {})


def with_types(state: State, sites: Mapping[str, Retyped]) -> ModelProto:
    """Return the model with these nodes in their new types, and casts around them."""
    return retyped(state.graph, {node_id: site.slots for node_id, site in sites.items()})
