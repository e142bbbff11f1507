"""Follows a value to the nodes that make and read it."""

from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

from onnx import NodeProto, numpy_helper

from oxinb.graph import walk
from oxinb.graph.inference import Inference

_KEEP_ELEMENTS = ("Concat", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Cast")


class Links:
    def __init__(self, known: Inference) -> None:
        main = known.copy.proto.graph
        self.producer = walk.producers(main)
        self.outputs = {each.name for _, graph in walk.graphs(main) for each in graph.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for _, node in walk.nodes(main):
            for name in filter(None, node.input):
                self.readers[name].append(node)

    def is_read(self, name: str) -> bool:
        return name in self.outputs or bool(self.readers.get(name))

    def only_reader(self, name: str) -> NodeProto | None:
        readers = self.readers.get(name, [])
        return readers[0] if len(readers) == 1 and name not in self.outputs else None


_LINKS: WeakKeyDictionary[Inference, Links] = WeakKeyDictionary()


def links(known: Inference) -> Links:
    if known not in _LINKS:
        _LINKS[known] = Links(known)
    return _LINKS[known]


def stored_elements(known: Inference, name: str) -> list[Any]:
    """Those of a small initializer or of a Constant node; empty where the value is computed."""
    node = links(known).producer.get(name)
    tensor = walk.constant_value(node) if node else None
    value = known.constant(name) if tensor is None or tensor.external_data else numpy_helper.to_array(tensor)
    return [] if value is None else list(value.ravel().tolist())


def always_holds(known: Inference, name: str, element: int) -> bool:
    """Whether the value has this element on every run, though its others may be computed."""
    waiting, seen = [name], {name}
    while waiting:
        if element in stored_elements(known, name := waiting.pop()):
            return True
        node = links(known).producer.get(name)
        if node and node.op_type in _KEEP_ELEMENTS:
            parts = set(node.input if node.op_type == "Concat" else node.input[:1]) - seen
            waiting += parts
            seen |= parts
    return False
