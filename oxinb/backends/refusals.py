"""Why a provider's list of kernels has none for a node."""

from collections.abc import Mapping

from oxinb.backends.kernels import KernelTable, Operator
from oxinb.backends.protocol import Reason, Refusal
from oxinb.graph.operators import NEWEST_OPSET, RANDOM_OPERATORS
from oxinb.graph.site import Site
from oxinb.wording import listing

_CASTABLE = ("int8", "uint8", "bool", "int64", "uint64", "int4", "uint4", "float16", "float64")


def supported_opsets(operator: Operator) -> list[int]:
    return [opset for opset in range(1, NEWEST_OPSET + 1) if operator.kernels_at(opset)]


def opset_ranges(opsets: list[int]) -> str:
    starts = [opset for opset in opsets if opset - 1 not in opsets]
    ends = [opset for opset in opsets if opset + 1 not in opsets]
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in zip(starts, ends, strict=True))


def kernel_refusal(table: KernelTable, site: Site, title: str, remedies: Mapping[str, str]) -> Refusal | None:
    """Say why no kernel takes the node: its operator, its opset or a type. None if one does.

    `remedies` are by operator, for those that have no kernel.
    """
    op, operator = site.node.op_type, table.find(site)
    if operator is None:
        if op in RANDOM_OPERATORS:
            remedy = "Feed the random values as an input."
        else:
            remedy = remedies.get(op, "Write it with other operators, or move it out of the model.")
        return Refusal(Reason.NO_KERNEL, f"{title} has no kernel for {site.key}. {remedy}")
    kernels = operator.kernels_at(site.opset)
    if not kernels:
        return Refusal(Reason.OPSET, _opset_detail(site, operator, title))
    if (mismatch := kernels[0].refused_type(site)) and not table.matches(site):
        found, accepted = mismatch
        tensors = [type_name for type_name in accepted if "(" not in type_name]
        nearest = "int32" if "int" in found and "int32" in tensors else "float32"
        remedy = f"Cast it to {nearest}." if nearest in tensors and found in _CASTABLE else ""
        remedy = remedy or "Use one of those, or move it out of the model."
        return Refusal(
            Reason.TYPE, f"{op} has {found} here; {title} takes {listing(tensors, most=12, last='or')}. {remedy}"
        )
    return None


def _opset_detail(site: Site, operator: Operator, title: str) -> str:
    op, opset = site.node.op_type, site.opset
    supported = supported_opsets(operator) or [kernel.version for kernel in operator.kernels]
    nearest = max((candidate for candidate in supported if candidate < opset), default=min(supported))
    if opset > max(supported):
        has = f"{title}'s newest kernel is version {operator.version_at(nearest)} (opset {nearest} and below)"
    else:
        versions = listing(kernel.version for kernel in operator.kernels)
        has = f"{title} has kernels for version {versions} only (opsets {opset_ranges(supported)})"
    remedy = f"Export at opset {nearest}."
    if op == "GridSample" and site.rank() > 4:
        remedy = "That version takes only 4-D input, so this node must stay on the CPU."
    return f"{op} is version {operator.version_at(opset)} in this model; {has}. {remedy}"
