"""Why DirectML would refuse one node: kernel, then support query, then types. The rules of ONNX Runtime 1.24.4."""

from collections.abc import Collection

from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.directml.queries import failed_query, host_inputs
from oxinb.backends.protocol import Reason, Refusal
from oxinb.backends.refusals import kernel_refusal
from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import type_name

_WITH_SEQUENCES = (
    *("SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceLength", "SequenceErase", "SequenceInsert"),
    *("OptionalGetElement", "OptionalHasElement", "If", "ConcatFromSequence"),
)
_OWN_SHADERS = ("DFT", "GridSample")
_ALWAYS_SUPPORTED = ("float32", "int32", "uint32", "int16", "uint16")
_ADAPTER_TYPE = {
    **dict.fromkeys(("int8", "uint8", "bool"), "int8"),
    **dict.fromkeys(("int64", "uint64"), "int64"),
    **dict.fromkeys(("int4", "uint4"), "int4"),
    "float16": "float16",
    "float64": "float64",
}
_WITHOUT_KERNEL = {
    "Gelu": "Export at opset 19 or below, where it is written with Erf.",
    "Attention": "Export at opset 21 or below, where it is written with MatMul and Softmax.",
    "RMSNormalization": "Export at opset 21 or below, where it is written with simpler operators.",
    "RotaryEmbedding": "Export at opset 21 or below, where it is written with simpler operators.",
    "Loop": "Its body is placed on its own, and data crosses in every iteration. Unroll it if its count is fixed.",
    "Scan": "Its body is placed on its own, and data crosses in every iteration. Unroll it if its count is fixed.",
    "NonMaxSuppression": "It costs least as the last step of the model.",
}


def refusal(site: Site, adapter_types: Collection[str]) -> Refusal | None:
    no_kernel = kernel_refusal(directml_kernels(), site, "DirectML", _WITHOUT_KERNEL)
    return no_kernel or _query_refusal(site) or _type_refusal(site, adapter_types)


def _query_refusal(site: Site) -> Refusal | None:
    query = failed_query(site)
    if query is None:
        return None
    return Refusal(
        Reason.ATTRIBUTE,
        f"DirectML refuses {site.node.op_type} with {query.what.format_map(site.attributes)}. {query.remedy}",
    )


def _type_refusal(site: Site, adapter_types: Collection[str]) -> Refusal | None:
    node = site.node
    on_host = {node.input[index] for index in host_inputs(site) if site.has_input(index)}
    for name in filter(None, (*walk.reads(node), *node.output)):
        value = site.type_of(name)
        element = type_name(value.element)
        if value.kind == "unknown" or (value.kind == "sequence" and node.op_type in _WITH_SEQUENCES):
            continue
        if value.kind != "tensor" or element not in (*_ALWAYS_SUPPORTED, *_ADAPTER_TYPE):
            return Refusal(
                Reason.TYPE, f"{node.op_type} has {value.name} here, which DirectML cannot hold. Use plain tensors."
            )
        needs_shaders = element == "float16" and node.op_type in _OWN_SHADERS
        needed = "float16-shaders" if needs_shaders else _ADAPTER_TYPE.get(element)
        if needed and needed not in adapter_types and name not in on_host:
            remedy = "Cast it to " + ("float32." if "float" in element else "int32.")
            return Refusal(Reason.TYPE, f"{node.op_type} has {element} here, and the adapter lacks {needed}. {remedy}")
    return None
