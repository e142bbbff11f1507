"""What oxinb changes in a file, or notices about it, that its owner should hear of."""

from collections import Counter

from onnx import GraphProto, ModelProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import standard_domain, text
from oxinb.graph.operators import NEWEST_IR_VERSION, NEWEST_OPSETS
from oxinb.remedies import Remedy
from oxinb.wording import quoted, shorten

RUNTIME = "ONNX Runtime 1.24"

_ORIGINAL_FAILS = "the file itself will not load, but one from model.save() will"


def adapt(model: ModelProto) -> list[str]:
    """Lower, in place, the version numbers that stop the runtime and change no meaning. Returns a sentence for each."""
    notes = []
    if model.ir_version > NEWEST_IR_VERSION:
        notes.append(
            f"The file has IR version {model.ir_version}, and {RUNTIME} reads up to {NEWEST_IR_VERSION}. "
            "oxinb lowered it in its own copy, which model.save() writes; the file itself will not load."
        )
        model.ir_version = NEWEST_IR_VERSION
    imports = [*model.opset_import, *(each for function in model.functions for each in function.opset_import)]
    if too_new := [each for each in imports if _is_too_new(each.domain, each.version)]:
        used = {standard_domain(node.domain) for node in walk.every_node(model)}
        for opset in (each for each in too_new if standard_domain(each.domain) not in used):
            newest = NEWEST_OPSETS[standard_domain(opset.domain)]
            notes.append(
                f"The file imports {opset.domain or 'ai.onnx'} {opset.version} without using it, and {RUNTIME} reads "
                f"up to {newest}. oxinb lowered the import: {_ORIGINAL_FAILS}."
            )
            opset.version = newest
    return list(dict.fromkeys(notes))


def duplicate_names(model: ModelProto) -> list[str]:
    counts = Counter((path, node.name) for path, graph in enumerate(_graphs(model)) for node in graph.node if node.name)
    if names := dict.fromkeys(shorten(text(name), 50) for (_, name), number in counts.items() if number > 1):
        return [f"Several nodes are named {quoted(names, most=3)}, which ONNX Runtime refuses: {_ORIGINAL_FAILS}."]
    return []


def newer_opsets(graph: ModelGraph) -> list[str]:
    return [
        f"The model has {domain or 'ai.onnx'} opset {version}, and {RUNTIME} is older: it runs up to opset "
        f"{NEWEST_OPSETS[domain]}. {'Export at an older one.' if domain else Remedy.LOWER_THE_OPSET}"
        for domain, version in graph.opsets.items()
        if _is_too_new(domain, version)
    ]


def obstacles(graph: ModelGraph) -> list[str]:
    """What oxinb leaves as it is."""
    notes = newer_opsets(graph)
    if empty := [shorten(name, 50) for name, each in graph.inputs.items() if 0 in (each.dims or ())]:
        notes.append(
            f"Input {quoted(empty, most=3)} has a dimension fixed at 0, so it takes only empty data. "
            "If any size was meant, export with a dynamic dimension."
        )
    return notes


def _graphs(model: ModelProto) -> list[GraphProto]:
    return [graph for _, graph in walk.graphs(model.graph)]


def _is_too_new(domain: str, version: int) -> bool:
    return version > NEWEST_OPSETS.get(standard_domain(domain), version)
