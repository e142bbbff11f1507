"""Expands operators into the function bodies that ONNX defines for them."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnx.inliner
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.values import declaration


def expanded(graph: ModelGraph, wanted: Callable[[Site], bool]) -> ModelProto | None:
    """Return a copy in which each `wanted` node that has a body is replaced by it; None if there is no such node."""
    if not any(wanted(graph.site(node)) for node in graph.nodes):
        return None

    def replacement(node: NodeProto, scope: GraphProto) -> Sequence[NodeProto]:
        if not wanted(site := graph.site(node)) or (body := body_of(site)) is None:
            return ()
        scope.initializer.extend(body.initializer)
        return body.node

    proto = graph.edit()
    return proto if walk.substitute(proto.graph, replacement) else None


def runtime_can_expand(site: Site) -> bool:
    """Whether ONNX Runtime can replace the node by its function body.

    It uses a fixed body only if none of its operators has been revised since the body was written.
    """
    schema: Any = site.schema
    function = _function(site)
    if function is None or schema.has_context_dependent_function:
        return function is not None
    written_for = _version_for(schema.function_opset_versions, site.opset)
    return all(
        len({onnx.defs.get_schema(node.op_type, opset).since_version for opset in (written_for, site.opset)}) == 1
        for node in function.node
    )


def body_of(site: Site) -> GraphProto | None:
    """Return nodes and constants that compute the node's outputs from its inputs, at the model's opset."""
    function = _function(site)
    if function is None or site.schema is None:
        return None
    call = walk.copy_of(site.node)
    call.domain = function.domain = "oxinb.call"
    defaults = site.schema.attributes
    call.attribute.extend(
        attribute.default_value
        for name, attribute in defaults.items()
        if name not in site.attributes and attribute.default_value.name
    )
    # The runtime reads a body at the model's opset, whichever it was written for.
    del function.opset_import[:]
    function.opset_import.extend(site.graph.proto.opset_import)
    inputs, outputs = [[declaration(name, None) for name in names if name] for names in (walk.reads(call), call.output)]
    model = helper.make_model(
        helper.make_graph([call], "call", inputs, outputs),
        functions=[function],
        opset_imports=[*function.opset_import, helper.make_opsetid(call.domain, 1)],
    )
    graph = onnx.inliner.inline_local_functions(model).graph
    outer = {*walk.reads(call), *call.output}
    prefix = next(filter(None, call.output))
    inner = walk.defined_anywhere(graph) - outer
    walk.rename_values(graph, {name: f"{prefix}/{name}" for name in inner})
    walk.constants_to_initializers(graph)
    return graph


def _function(site: Site) -> FunctionProto | None:
    """Return the function that ONNX defines for the node at the model's opset, if there is one."""
    schema: Any = site.schema  # its functions have no type stubs
    if schema is None:
        return None
    if schema.has_context_dependent_function:
        types = [declaration(name, site.type_of(name)).type if name else TypeProto() for name in site.node.input]
        version = _version_for(schema.context_dependent_function_opset_versions, site.opset)
        data = schema.get_context_dependent_function_with_opset_version(
            version, site.node.SerializeToString(), [declared.SerializeToString() for declared in types]
        )
    elif schema.has_function and any(version <= site.opset for version in schema.function_opset_versions):
        data = schema.get_function_with_opset_version(_version_for(schema.function_opset_versions, site.opset))
    else:
        return None
    function = FunctionProto.FromString(data)
    function.name = site.node.op_type
    return function if function.node else None


def _version_for(versions: list[int], opset: int) -> int:
    """Return the newest of the versions that is not past the opset, or else the oldest."""
    return max((version for version in versions if version <= opset), default=min(versions))
