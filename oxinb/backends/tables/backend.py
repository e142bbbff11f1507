"""A table of operators as a back end: which of the file's own nodes it takes, and why not the others."""

from oxinb.backends.protocol import Backend, Reason, Refusal
from oxinb.backends.tables.rows import Row
from oxinb.backends.tables.target import Target
from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import type_name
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


class TableBackend(Backend):
    def __init__(self, table: Target) -> None:
        self.target, self.planned, self._table = table.name, table.planned, table
        self._who = f"Target '{table.name}'"

    def refusal(self, site: Site) -> Refusal | None:
        return found if isinstance(found := self._match(site), Refusal) else None

    def notes(self, observed_on: str | None) -> list[str]:
        return list(self._table.notes)

    def remark(self, site: Site) -> str:
        row = self._match(site)
        assert isinstance(row, Row)
        marks = self._table.marks(row)
        if not _data_types(site) and not any(walk.bodies(site.node)):
            marks.append("the node's type is unknown, and taken to fit")
        listed = f"{self._who} lists {row.name}"
        return f"{listed}: {'; '.join(marks)}." if marks else f"{listed}."

    def level_unstated(self, site: Site) -> bool:
        return isinstance(row := self._match(site), Row) and self._table.level_unstated(row)

    def _match(self, site: Site) -> Row | Refusal:
        """Find the row that takes the node, or the reason why none does."""
        op, who, table = site.key, self._who, self._table
        listed = table.rows_for(site.node.op_type, site.node.domain)
        if not listed:
            return Refusal(Reason.NO_KERNEL, f"{who} has no {op}. Build it from operators that the target has.")
        types = _data_types(site)
        accepted = list(dict.fromkeys(name for row in listed for name in row.types))
        if wrong := [name for name in types if name not in accepted]:
            takes = listing(accepted, last="or") + (" (assumed)" if all(row.assumed for row in listed) else "")
            detail = f"{who} takes {op} in {takes}, not {listing(wrong)}. Cast, if the values allow it."
            return Refusal(Reason.TYPE, detail)
        typed = [row for row in listed if not types or types[0] in row.types]
        axes = _spatial_axes(site) if any(row.spatial_axes for row in typed) else None
        fitting = [row for row in typed if row.spatial_axes in (None, axes)]
        if not fitting:
            return Refusal(Reason.ATTRIBUTE, f"{who} takes {op} only {_axes_detail(typed, axes)}")
        needed = min(row.level or 0 for row in fitting)
        too_low = Refusal(Reason.LEVEL, f"{op} needs level {needed}, and target '{table.name}' is at {table.level}.")
        return next(filter(table.reaches, fitting), too_low)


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
