"""Why DirectML would refuse one node: kernel, then support query, then types. The rules of ONNX Runtime 1.24.4."""

from collections.abc import Collection

from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.directml.queries import failed_query, host_inputs
from oxinb.backends.kernels import Operator
from oxinb.backends.protocol import Reason, Refusal
from oxinb.graph import walk
from oxinb.graph.operators import NEWEST_OPSET, RANDOM_OPERATORS
from oxinb.graph.site import Site
from oxinb.graph.values import type_name
from oxinb.wording import listing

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
    return kernel_refusal(site) or _query_refusal(site) or _type_refusal(site, adapter_types)


def supported_opsets(operator: Operator) -> list[int]:
    return [opset for opset in range(1, NEWEST_OPSET + 1) if operator.kernels_at(opset)]


def opset_ranges(opsets: list[int]) -> str:
    starts = [opset for opset in opsets if opset - 1 not in opsets]
    ends = [opset for opset in opsets if opset + 1 not in opsets]
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in zip(starts, ends, strict=True))


def kernel_refusal(site: Site) -> Refusal | None:
    op, operator = site.node.op_type, directml_kernels().find(site)
    if operator is None:
        if op in RANDOM_OPERATORS:
            remedy = "Feed the random values as an input."
        else:
            remedy = _WITHOUT_KERNEL.get(op, "Write it with other operators, or move it out of the model.")
        return Refusal(Reason.NO_KERNEL, f"DirectML has no kernel for {site.key}. {remedy}")
    kernels = operator.kernels_at(site.opset)
    if not kernels:
        return Refusal(Reason.OPSET, _opset_detail(site, operator))
    if mismatch := kernels[0].refused_type(site):
        found, accepted = mismatch
        tensors = [each for each in accepted if "(" not in each]
        nearest = "int32" if "int" in found and "int32" in tensors else "float32"
        remedy = f"Cast it to {nearest}." if nearest in tensors and found in _ADAPTER_TYPE else ""
        remedy = remedy or "Use one of those, or move it out of the model."
        return Refusal(
            Reason.TYPE, f"{op} has {found} here; DirectML takes {listing(tensors, most=12, last='or')}. {remedy}"
        )
    return None


def _opset_detail(site: Site, operator: Operator) -> str:
    op, opset = site.node.op_type, site.opset
    supported = supported_opsets(operator)
    nearest = max((each for each in supported if each < opset), default=min(supported))
    if opset > max(supported):
        has = f"DirectML's newest kernel is version {operator.version_at(nearest)} (opset {nearest} and below)"
    else:
        versions = listing(kernel.version for kernel in operator.kernels)
        has = f"DirectML has kernels for version {versions} only (opsets {opset_ranges(supported)})"
    remedy = f"Export at opset {nearest}."
    if op == "GridSample" and site.rank() > 4:
        remedy = "That version takes only 4-D input, so this node must stay on the CPU."
    return f"{op} is version {operator.version_at(opset)} in this model; {has}. {remedy}"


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
        needed = (
            "float16-shaders" if element == "float16" and node.op_type in _OWN_SHADERS else _ADAPTER_TYPE.get(element)
        )
        if needed and needed not in adapter_types and name not in on_host:
            remedy = "Cast it to " + ("float32." if "float" in element else "int32.")
            return Refusal(Reason.TYPE, f"{node.op_type} has {element} here, and the adapter lacks {needed}. {remedy}")
    return None
