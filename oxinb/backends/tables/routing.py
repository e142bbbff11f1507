"""Which of the file's own nodes a target takes, and why not the others."""

from typing import Any

from oxinb.backends.kernels import operator_key
from oxinb.backends.tables.rows import Row
from oxinb.backends.tables.target import Target, TargetLike, load_target
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import Inference, Site
from oxinb.graph.values import type_name
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, listing

# The inputs that hold data, where that is not just the first. Shapes, indices, axes and conditions are not data.
_DATA_INPUTS = {
    **dict.fromkeys(("If", "Loop", "ConstantOfShape"), ()),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "Conv", "MatMulInteger", "ConvInteger"), (0, 1)),
    "BatchNormalization": (0, 1, 2, 3, 4),
    "Where": (1, 2),
    "OneHot": (2,),
}
_CHOOSES_ITS_TYPE = ("Cast", "CastLike", "ConstantOfShape", "RandomNormal", "RandomUniform")


def route(copy: ModelGraph, known: Inference, target: TargetLike) -> dict[str, dict[str, Any]]:
    """By id: device, reason and detail. Nodes in subgraphs are judged like any other; constants have no entry."""
    target = load_target(target)
    nodes = (node for _, node in walk.nodes(copy.proto.graph) if walk.constant_value(node) is None)
    return {node.name: _judge(known.site(node), target) for node in nodes}


def _judge(site: Site, target: Target) -> dict[str, Any]:
    op, who = operator_key(site.node.domain, site.node.op_type), f"Target '{target.name}'"
    listed = target.rows_for(site.node.op_type, site.node.domain)
    if not listed:
        return _refused("no-kernel", f"{who} has no {op}. Build it from operators that the target has.")
    types = _data_types(site)
    accepted = list(dict.fromkeys(each for row in listed for each in row.types))
    if wrong := [each for each in types if each not in accepted]:
        takes = listing(accepted, last="or") + " (assumed)" * all(row.assumed for row in listed)
        return _refused("type", f"{who} takes {op} in {takes}, not {listing(wrong)}. Cast, if the values allow it.")
    typed = [row for row in listed if not types or types[0] in row.types]
    axes = _spatial_axes(site) if any(row.spatial_axes for row in typed) else None
    fitting = [row for row in typed if row.spatial_axes in (None, axes)]
    if not fitting:
        return _refused("attribute", f"{who} takes {op} only {_axes_detail(typed, axes)}")
    row = next(filter(target.reaches, fitting), None)
    if row is None:
        needed = min(each.level or 0 for each in fitting)
        return _refused("level", f"{op} needs level {needed}, and target '{target.name}' is at {target.level}.")
    marks = target.marks(row) + ["the node's type is unknown, and taken to fit"] * (not types and not _holds(site))
    detail = f"{who} lists {row.name}{': ' * bool(marks)}{'; '.join(marks)}."
    return {"device": DIRECTML, "reason": "", "detail": detail}


def _refused(reason: str, detail: str) -> dict[str, Any]:
    return {"device": CPU, "reason": reason, "detail": detail}


def _holds(site: Site) -> bool:
    return any(walk.bodies(site.node))


def _data_types(site: Site) -> list[str]:
    node = site.node
    names = [node.input[index] for index in _DATA_INPUTS.get(node.op_type, (0,)) if site.has_input(index)]
    if node.op_type in _CHOOSES_ITS_TYPE:
        names += node.output[:1]
    return list(dict.fromkeys(type_name(element) for name in names if (element := site.type_of(name).element)))


def _spatial_axes(site: Site) -> int | None:
    if kernel := site.get("kernel_shape"):
        return len(kernel)
    rank = site.rank(0) or (site.rank(1) if site.node.op_type.startswith("Conv") else 0)
    return rank - 2 if rank >= 2 else None


def _axes_detail(rows: list[Row], axes: int | None) -> str:
    offered = sorted({row.spatial_axes or 0 for row in rows})
    takes = f"with {listing(offered, last='or')} spatial {'axis' if offered == [1] else 'axes'}"
    takes += f" ({listing(dict.fromkeys(row.name for row in rows))})"
    if axes is None:
        return f"{takes}, and this node's number is unknown. Give it a kernel_shape."
    remedy = " Add an axis of size 1 around it." if axes + 1 in offered else ""
    return f"{takes}, and this node has {count(axes, 'spatial axis', 'spatial axes')}.{remedy}"
