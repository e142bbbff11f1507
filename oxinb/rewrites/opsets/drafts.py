"""A model part-way through a fix that takes several passes. Every node's name still starts with an id of the file."""

from collections.abc import Callable
from functools import cached_property

import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, helper

from oxinb.advice.fix import CannotFix, Case
from oxinb.graph import walk
from oxinb.graph.identity import make_values_unique
from oxinb.graph.inference import Inference, without_weights
from oxinb.model.model import Model
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.patch import Patch, patched


class Draft(Case):
    """`placement` is still that of the model that the fix began with."""

    @classmethod
    def of(cls, case: Case, proto: ModelProto | None = None) -> "Draft":
        """Without `proto`: the case's own model, with its local functions inlined."""
        model = case.model
        if proto is None:
            proto = _inlined(model._copy.proto) if model._copy.proto.functions else model._copy.proto
        model = Model(model.name, model._copy.derive(proto), model._file_names, files=model._files)
        return cls(model, case.provider, case.placement, case.fed, case.keep)

    @property
    def proto(self) -> ModelProto:
        return self.model._copy.proto

    @property
    def opset(self) -> int:
        return self.model._copy.opsets.get("", 1)

    @cached_property
    def known(self) -> Inference:
        """It also knows the values of Constant nodes."""
        light = without_weights(self.model._copy)
        walk.constants_to_initializers(light.graph)
        return Inference(self.model._copy.derive(light), self.fed.shapes)

    def nodes(self, *operators: str) -> list[NodeProto]:
        """The standard nodes, or only those of these operators."""
        standard = (node for _, node in walk.nodes(self.proto.graph) if not node.domain)
        return [node for node in standard if not operators or node.op_type in operators]

    def rewritten(self, nodes: list[NodeProto], rewrite: Callable[[Patch], None]) -> "Draft":
        """This very draft, if `rewrite` declines them all."""
        if not nodes:
            return self
        proto, replaced = patched(self, {node.name for node in nodes}, rewrite)
        return Draft.of(self, proto) if replaced else self

    def label(self, node: NodeProto) -> str:
        return f"{node.op_type} '{self.model._file_names.get(origin(node)) or origin(node)}'"


def origin(node: NodeProto) -> str:
    """The id of the file's node that this one comes from."""
    return node.name.partition("/")[0]


def keep_node(patch: Patch, *, without: tuple[str, ...] = ()) -> NodeProto:
    """Add the patch's own node, less those attributes, for the caller to edit."""
    node = NodeProto()
    node.CopyFrom(patch.site.node)
    del node.attribute[:]
    node.attribute.extend(each for each in patch.site.node.attribute if each.name not in without)
    patch.nodes.append(node)
    return node


def expand(patch: Patch) -> None:
    """Replace the node by ONNX's function body, if it has one."""
    if (body := function_body(patch.site)) is None:
        return
    nodes = [*(helper.make_node("Constant", [], [each.name], value=each) for each in body.initializer), *body.node]
    graph = GraphProto(node=nodes)
    _name_after(patch.site.node.name, list(graph.node))
    patch.nodes += graph.node


def _name_after(name: str, nodes: list[NodeProto]) -> None:
    for index, node in enumerate(nodes):
        node.name = f"{name}/{node.op_type}_{index}"
        for attribute, body in walk.bodies(node):
            _name_after(f"{node.name}/{attribute}", list(body.node))


def _inlined(model: ModelProto) -> ModelProto:
    try:
        proto = onnx.inliner.inline_local_functions(model)
    except (ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise CannotFix(f"The model's local functions could not be inlined: {error}") from error
    make_values_unique(proto.graph)
    ids = {node.name for _, node in walk.nodes(model.graph)}
    makers = {name: node.name for _, node in walk.nodes(model.graph) for name in node.output if name}

    def rename(graph: GraphProto) -> None:
        # An inlined node belongs to the call whose output it leads to.
        call = ""
        for index, node in reversed(list(enumerate(graph.node))):
            if node.name in ids:
                for _, body in walk.bodies(node):
                    rename(body)
            else:
                call = next((makers[name] for name in node.output if name in makers), call)
                _name_after(f"{call}/{index}", [node])

    rename(proto.graph)
    return proto
