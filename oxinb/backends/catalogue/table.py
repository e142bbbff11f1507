"""The table of operators, and its search."""

import re
from dataclasses import dataclass
from functools import cache

import pandas as pd

from oxinb.backends.directml import support
from oxinb.backends.directml.facts import DML_PREFIX, facts
from oxinb.backends.tables.rows import Row
from oxinb.backends.tables.target import load_target, target_names
from oxinb.errors import OxinbError
from oxinb.graph.operators import operator_key
from oxinb.rows import rows_of

_FIRST_SENTENCE = re.compile(r"(?<=\.)\s+(?=[A-Z])|\n\s*\n")
_FAMILY = re.compile(r"^(ELEMENT_WISE_(LOGICAL_)?|ACTIVATION_)")
_FIRST_INEXACT_RANK = 4


@dataclass(frozen=True)
class _SearchRow:
    """The columns that a search reads."""

    op: str
    domain: str
    table_name: str
    dml_operator: str
    category: str
    summary: str


def operators(search: str | None = None) -> pd.DataFrame:
    """Every operator, and what DirectML and each target do with it. It needs no DirectML.

    `search` is a name of ONNX's, DirectML's or the `basic` table's, in any case. Exact matches come first, then parts
    of names, then words of the category or description.
    """
    if not isinstance(search, str | None):
        raise OxinbError(f"Expected text to search for, such as 'Conv', but got {search!r}.")
    table = _table()
    if search is None or not search.strip():
        return table.copy()
    ranks = pd.Series([_rank(search, row) for row in _search_rows()], dtype=float)
    return table.loc[ranks.dropna().sort_values(kind="stable").index].reset_index(drop=True)


def exact_keys(search: str) -> list[str]:
    """Find the operators that have exactly this name. ONNX's own name outranks the others."""
    ranks = {operator_key(row.domain, row.op): _rank(search, row) for row in _search_rows()}
    best = min((rank for rank in ranks.values() if rank is not None and rank < _FIRST_INEXACT_RANK), default=-1)
    return [key for key, rank in ranks.items() if rank == best]


def _rank(search: str, row: _SearchRow) -> int | None:
    """Rank how well a row matches a search, 0 being the best. None if it does not match."""
    wanted = _normalised(search)
    full = [name for name in row.dml_operator.split(", ") if name]
    short = [name.removeprefix(DML_PREFIX) for name in full]
    names = [
        [operator_key(row.domain, row.op)],
        [row.op],
        [row.table_name],
        [*full, *short, *(_FAMILY.sub("", name) for name in short), *(f"DML_{name}_OPERATOR_DESC" for name in short)],
    ]
    spelt = [[_normalised(name) for name in group if name] for group in names]
    # Every name of DirectML's holds "operator" and "desc", which must not match a part of them all.
    parts = [*spelt[:3], [_normalised(name) for name in (full if wanted.startswith("dml") else short)]]
    tests = [
        *(wanted in group for group in spelt),
        *(bool(wanted) and any(wanted in name for name in group) for group in parts),
        all(word in f"{row.category} {row.summary}".casefold() for word in search.casefold().split()),
    ]
    return tests.index(True) if any(tests) else None


def _normalised(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


@cache
def _search_rows() -> list[_SearchRow]:
    return rows_of(_SearchRow, _table())


@cache
def _table() -> pd.DataFrame:
    published = {operator_key(row.domain, row.op or row.name): row for row in load_target("basic").rows}
    keys = sorted({*facts().categories, *published}, key=lambda key: key.casefold().rpartition("."))
    return pd.DataFrame([_row(key, published.get(key)) for key in keys])


def _row(key: str, published: Row | None) -> dict[str, str]:
    domain, _, op = key.rpartition(".")
    known, names = key in facts().categories, facts().names.get(key, [])
    levels = [facts().levels.get(name, "not known") for name in names]
    states = {
        "opsets": support.KERNEL,
        "falls_back_at": support.FALLS_BACK,
        "expanded_at": support.EXPANDED,
        "partly_expanded_at": support.PARTLY,
    }
    return {
        "op": op,
        "domain": domain,
        "summary": _summary(key) if known else "A name in the basic table that matches no ONNX operator.",
        "category": published.category if published else facts().categories[key],
        "tier": published.tier if published else "",
        "table_name": published.name if published else "",
        "versions": ", ".join(dict.fromkeys(str(kernel.version) for kernel in support.kernels_of(key).kernels)),
        "types": support.types_text(key),
        **{column: support.opsets_where(key, state) if known else "" for column, state in states.items()},
        "refuses": support.refusals(key),
        "hazards": support.hazards(key),
        "dml_operator": ", ".join(names),
        "pairing": "inferred" if key in facts().inferred else "read in the source" if names else "",
        "feature_level": ", ".join(levels),
        "remark": facts().remarks.get(key, ""),
        **{name: load_target(name).says(op, domain) for name in target_names()},
    }


def _summary(key: str) -> str:
    if own := facts().summaries.get(key):
        return own
    text = support.onnx_schemas()[key][-1].doc or f"ONNX's {key}."
    return " ".join(_FIRST_SENTENCE.split(text.strip())[0].split())
