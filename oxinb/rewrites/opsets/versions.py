"""Restates one node for another opset, by comparing its two schemas."""

from onnx import NodeProto, TensorProto, helper
from onnx.defs import OpSchema

from oxinb.graph.operators import schema_at
from oxinb.graph.site import Site
from oxinb.graph.values import ValueType
from oxinb.rewrites.opsets.revisions import NEWEST_REVIEWED, REVISIONS, Inexpressible
from oxinb.rewrites.patch import Patch

_REQUIRED = OpSchema.FormalParameterOption.Single


def is_revised(op: str, opset: int, other: int) -> bool:
    """Whether the operator's version differs between two opsets. False for one that ONNX does not define."""
    schema, other_schema = schema_at(op, opset), schema_at(op, other)
    return schema is not None and (other_schema is None or schema.since_version != other_schema.since_version)


def restate(patch: Patch, opset: int) -> None:
    """Add nodes that mean at `opset` what the patch's node means now, or raise Inexpressible."""
    site = patch.site
    source, target = schema_at(site.node.op_type, site.opset), schema_at(site.node.op_type, opset)
    if source is None or target is None or target.deprecated or source.deprecated:
        raise Inexpressible("it does not exist there in this form")
    if source.since_version > NEWEST_REVIEWED and source.doc != target.doc:
        raise Inexpressible(f"its definition changed in opset {source.since_version}")
    node = patch.keep()
    for version in range(site.opset, opset, -1):
        if undo := REVISIONS.get((node.op_type, version)):
            undo(patch, node)
    patch.nodes.append(patch.nodes.pop(0))  # after whatever now computes its inputs
    _fit_attributes(node, source, target)
    for kind, names, most in (("input", node.input, target.max_input), ("output", node.output, target.max_output)):
        while len(names) > most:
            if names.pop():
                raise Inexpressible(f"it has no {kind} {len(names)} there")
    if sum(map(bool, node.input)) < sum(parameter.option == _REQUIRED for parameter in target.inputs):
        raise Inexpressible("it needs more inputs there")
    _check_types(site, node, target)


def _fit_attributes(node: NodeProto, source: OpSchema, target: OpSchema) -> None:
    """Drop the attributes that the target lacks if they have their default, and state the defaults that differ."""
    for index, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.name not in target.attributes:
            known = source.attributes.get(attribute.name)
            value = helper.get_attribute_value(attribute)
            if not (known and known.default_value.name and helper.get_attribute_value(known.default_value) == value):
                raise Inexpressible(f"it has no attribute '{attribute.name}' there")
            del node.attribute[index]
    given = {attribute.name for attribute in node.attribute}
    for name in sorted((source.attributes.keys() & target.attributes.keys()) - given):
        default = source.attributes[name].default_value
        if default.name and default != target.attributes[name].default_value:
            node.attribute.append(default)


def _check_types(site: Site, node: NodeProto, schema: OpSchema) -> None:
    bound: dict[str, ValueType] = {}
    for parameters, names in ((schema.inputs, node.input), (schema.outputs, node.output)):
        for index, name in enumerate(names):
            parameter, value = parameters[min(index, len(parameters) - 1)], site.type_of(name)
            if not value.element or value.key:
                continue
            if not _schema_type_names(value) & set(parameter.types):
                raise Inexpressible(f"it does not take {value.name} there")
            if parameter.is_homogeneous and bound.setdefault(parameter.type_str, value).element != value.element:
                raise Inexpressible(f"it cannot mix {bound[parameter.type_str].name} and {value.name} there")


def _schema_type_names(value: ValueType) -> set[str]:
    tensor = f"tensor({TensorProto.DataType.Name(value.element).lower()})"
    if value.kind == "optional":
        return {f"optional({tensor})", f"optional(seq({tensor}))"}
    return {f"seq({tensor})" if value.kind == "sequence" else tensor}
