"""Expands operators into the function bodies that ONNX defines for them."""

from collections.abc import Callable
from typing import Any

import onnx
import onnx.inliner
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from oxinb.graph import walk
from oxinb.graph.cutting import declaration
from oxinb.graph.inference import Inference, Site


def expand_nodes(model: ModelProto, known: Inference, wanted: Callable[[Site], bool]) -> int:
    """Replace each wanted node that has a body by that body, in place. Returns how many there were."""

    def expand_in(graph: GraphProto) -> int:
        nodes, expanded = [], 0
        for node in graph.node:
            expanded += sum(expand_in(body) for _, body in walk.bodies(node))
            body = body_of(site) if wanted(site := known.site(node)) else None
            if body is None:
                nodes.append(node)
            else:
                expanded += 1
                nodes += body.node
                graph.initializer.extend(body.initializer)
        if expanded:
            walk.replace_nodes(graph, nodes)
        return expanded

    return expand_in(model.graph)


def runtime_can_expand(site: Site) -> bool:
    """The runtime uses a fixed body only if none of its operators has been revised since it was written."""
    schema, function = _schema(site), _function(site)
    if function is None or schema.has_context_dependent_function:
        return function is not None
    written_for = _nearest(schema.function_opset_versions, site.opset)
    return all(
        len({onnx.defs.get_schema(node.op_type, opset).since_version for opset in (written_for, site.opset)}) == 1
        for node in function.node
    )


def body_of(site: Site) -> GraphProto | None:
    """Nodes and constants that compute the node's outputs from its inputs, at the model's opset."""
    function = _function(site)
    if function is None:
        return None
    call = NodeProto()
    call.CopyFrom(site.node)
    call.domain = function.domain = "oxinb.call"
    defaults = _schema(site).attributes
    call.attribute.extend(
        each.default_value for name, each in defaults.items() if name not in site.attributes and each.default_value.name
    )
    # The runtime reads a body at the model's opset, whichever it was written for.
    del function.opset_import[:]
    function.opset_import.extend(site.known.copy.proto.opset_import)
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


def _schema(site: Site) -> Any:
    try:
        return onnx.defs.get_schema(site.node.op_type, site.opset, site.node.domain)
    except onnx.defs.SchemaError:
        return None


def _function(site: Site) -> FunctionProto | None:
    if (schema := _schema(site)) is None:
        return None
    if schema.has_context_dependent_function:
        types = [declaration(name, site.type_of(name)).type if name else TypeProto() for name in site.node.input]
        version = _nearest(schema.context_dependent_function_opset_versions, site.opset)
        data = schema.get_context_dependent_function_with_opset_version(
            version, site.node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    elif schema.has_function and any(version <= site.opset for version in schema.function_opset_versions):
        data = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, site.opset))
    else:
        return None
    function = FunctionProto.FromString(data)
    function.name = site.node.op_type
    return function if function.node else None


def _nearest(versions: list[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
