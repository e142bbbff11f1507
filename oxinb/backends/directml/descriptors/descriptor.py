"""A node's descriptor, and the choice among the forms of one DirectML operator."""

from dataclasses import dataclass
from typing import Any

from oxinb.backends.directml.descriptors import elementwise, spatial
from oxinb.backends.directml.descriptors.node import Fields, Node
from oxinb.backends.directml.facts import DML_PREFIX, dml_name, facts

_FILLERS = elementwise.FILLERS | spatial.FILLERS
_DERIVED = "Derived from the node by the provider's rules, not captured from DirectML."
_MAY_FUSE = ("Add", "Sum", "Conv", "BatchNormalization")
_NEVER_NULL = ("AxisCount", "Axes", "Sizes")


@dataclass(frozen=True, repr=False)
class Descriptor:
    """The DirectML operator that a node becomes, and the fields of its struct.

    `fields` are in the struct's order, and empty where only the name is known. A tensor is a dict of DataType,
    DimensionCount, Sizes and Strides. None is a null pointer or an unknown number.
    """

    operator: str
    fields: Fields
    notes: tuple[str, ...]

    @property
    def struct(self) -> str:
        return f"DML_{self.operator.removeprefix(DML_PREFIX)}_OPERATOR_DESC"

    def _rows(self) -> list[tuple[str, str]]:
        return [(name, _field_text(name, value)) for name, value in self.fields.items()]

    def __repr__(self) -> str:
        fields = (f"    {name} = {text}" for name, text in self._rows())
        return "\n".join([f"{self.operator}: {self.struct}", *fields, *self.notes])


def derive(node: Node) -> Descriptor | None:
    """Derive a node's descriptor. None for an operator that has no DirectML operator, or none that is known."""
    if node.key not in facts().names:
        return None
    fields = _FILLERS[node.key](node) if node.key in _FILLERS else {}
    notes = [
        _DERIVED,
        "" if fields else "Only the name is given for this node.",
        "The pairing is inferred from the names." if node.key in facts().inferred else "",
        "An activation that follows may be fused into it later." if node.key in _MAY_FUSE else "",
        facts().remarks.get(node.key, ""),
    ]
    return Descriptor(_operator_name(node), fields, tuple(filter(None, notes)))


def _operator_name(node: Node) -> str:
    usual, *others = facts().names[node.key]
    match node.key:
        case "Sum" | "Min" | "Max" | "Mean" if len(node.inputs) == 1:
            return dml_name("EW_IDENTITY")
        case "Abs" if node.input().type.startswith("uint"):
            return dml_name("EW_IDENTITY")
        case "Mean" if len(node.inputs) > 2:
            return dml_name("EW_ADD")
        case "Pow":
            takes_other_form = node.input(1).constant and set(node.input(1).sizes or ()) <= {1}
        case "Clip":
            takes_other_form = node.opset < 11
        case "Mod":
            takes_other_form = bool(node.get("fmod"))
        case "QuantizeLinear" | "DequantizeLinear":
            takes_other_form = node.opset >= 21
        case "MaxPool" | "AveragePool" | "LpPool":
            takes_other_form = spatial.is_dilated(node) or spatial.has_indices(node)
        case _:
            takes_other_form = False
    return others[0] if takes_other_form else usual


def _field_text(name: str, value: Any) -> str:
    if isinstance(value, dict):
        strides = f", Strides {_field_text('Strides', value['Strides'])}" if value["Strides"] else ""
        return f"{value['DataType']}, Sizes {_field_text('Sizes', value['Sizes'])}{strides}"
    if isinstance(value, list):
        return f"[{', '.join('?' if item is None else str(item) for item in value)}]"
    if value is None:
        return "unknown" if name in _NEVER_NULL else "nullptr"
    return str(value).upper() if isinstance(value, bool) else str(value)
