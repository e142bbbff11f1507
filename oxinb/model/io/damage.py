"""Finds the damage that protobuf lets through, so that the rest of oxinb can trust what it reads."""

from collections.abc import Iterator

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.identity import label, text
from oxinb.graph.values import SMALL_ELEMENTS, ValueType, type_name

_ATTRIBUTE_TYPES = set(AttributeProto.AttributeType.values()) - {AttributeProto.UNDEFINED}
_MOST_OPSET = 2**31 - 1


def require_undamaged(model: ModelProto) -> None:
    if fault := next(_faults(model), None):
        raise OxinbError(f"It is damaged: {fault}. Download or export it again.")


def _faults(model: ModelProto) -> Iterator[str]:
    for owner in (model, *model.functions):
        for opset in owner.opset_import:  # type: ignore[attr-defined]
            if isinstance(opset.domain, bytes) or not 0 <= opset.version <= _MOST_OPSET:
                yield f"it imports version {opset.version} of '{text(opset.domain)}'"
    for node in walk.every_node(model):
        yield from _node_faults(node)
    for tensor in walk.stored_tensors(model):
        if not _is_sound(tensor):
            yield f"the data of tensor '{text(tensor.name)}' does not fit its type and shape"
    for value in model.graph.input:
        declared = ValueType.of(value.type)
        if declared.kind == "tensor" and type_name(declared.element) == "unknown":
            yield f"input '{text(value.name)}' has no known type"


def _node_faults(node: NodeProto) -> Iterator[str]:
    words = (node.op_type, node.domain, *(each.name for each in node.attribute))
    if not node.op_type or any(isinstance(word, bytes) for word in words):
        yield f"the operator or an attribute of node '{label(node)}' has no readable name"
    if not any(node.output):
        yield f"node '{label(node)}' has no output"
    for attribute in node.attribute:
        if attribute.type not in _ATTRIBUTE_TYPES:
            yield f"attribute '{attribute.name}' of node '{label(node)}' has no type"


def _is_sound(tensor: TensorProto) -> bool:
    """oxinb reads only the small tensors. The runtime checks the data of the others."""
    if type_name(tensor.data_type) == "unknown" or min(tensor.dims, default=0) < 0:
        return False
    if tensor.data_location == TensorProto.EXTERNAL:
        return any(entry.key == "location" for entry in tensor.external_data)
    if (ValueType.of_stored(tensor).elements or 0) <= SMALL_ELEMENTS:
        try:
            onnx.numpy_helper.to_array(tensor)
        except UnicodeDecodeError:
            pass  # strings may hold any bytes
        except (ValueError, TypeError, OverflowError):
            return False
    return True
