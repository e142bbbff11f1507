"""Fuses attention, norms and activations into ONNX Runtime's own operators, with onnxscript's patterns."""

from collections import Counter
from typing import TYPE_CHECKING

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.rewrites.folding import through_onnx_ir
from oxinb.rewrites.rule import Change
from oxinb.wording import listing

if TYPE_CHECKING:
    import onnx_ir


def fused(graph: ModelGraph) -> Change | None:
    """Fuse what the patterns find. Return None where that is neither attention nor a norm.

    Activations alone do not count, because ONNX Runtime fuses those by itself.
    """
    after = graph.derive(through_onnx_ir(graph, _fuse, "The model could not be fused"))
    for node in after.nodes:  # DirectML refuses a norm that lists its statistics, read or not
        if node.op_type.startswith("Skip"):
            node.output[:] = [name if not at or after.is_read(name) else "" for at, name in enumerate(node.output)]
            while not node.output[-1]:
                node.output.pop()
    made = _count_attention_and_norms(after) - _count_attention_and_norms(graph)
    text = f"Fuse nodes into {listing(f'{number:,} {op}' for op, number in made.items())}."
    return Change(text, after.proto) if made else None


def _fuse(model: "onnx_ir.Model") -> None:
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    optimize_for_ort(model)


def _count_attention_and_norms(graph: ModelGraph) -> Counter[str]:
    nodes = walk.every_node(graph.proto)
    return Counter(node.op_type for node in nodes if "Attention" in node.op_type or "Norm" in node.op_type)
