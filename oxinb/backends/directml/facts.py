"""The hand-kept part of the catalogue. Operators are known by their `operator_key`."""

import tomllib
from dataclasses import dataclass
from functools import cache

from oxinb.paths import bundled

DML_PREFIX = "DML_OPERATOR_"
_DOMAINS = {"ms": "com.microsoft", "ml": "ai.onnx.ml"}
_FAMILIES = {"EW": "ELEMENT_WISE", "ACT": "ACTIVATION"}


@dataclass(frozen=True)
class Facts:
    """What operators.toml says. `names` are DirectML's, the usual one first; `levels` go by those names."""

    categories: dict[str, str]
    summaries: dict[str, str]
    names: dict[str, list[str]]
    inferred: set[str]
    remarks: dict[str, str]
    levels: dict[str, str]
    withdrawn: dict[str, int]
    expanded: dict[str, list[int]]
    partly_expanded: dict[str, list[int]]


def dml_name(short: str) -> str:
    family, joint, rest = short.partition("_")
    return f"{DML_PREFIX}{_FAMILIES.get(family, family)}{joint}{rest}"


def _key(short: str) -> str:
    domain, dot, op = short.rpartition(".")
    return f"{_DOMAINS.get(domain, domain)}{dot}{op}"


@cache
def facts() -> Facts:
    file = tomllib.loads((bundled("data") / "operators.toml").read_text("utf-8"))
    pairings = file["directml"] | file["inferred"]
    return Facts(
        categories={_key(op): category for category, ops in file["categories"].items() for op in ops.split()},
        summaries={_key(op): text for op, text in file["summaries"].items()},
        names={_key(op): [dml_name(name) for name in names.split()] for op, names in pairings.items()},
        inferred=set(map(_key, file["inferred"])),
        remarks={_key(op): text for ops, text in file["remarks"].items() for op in ops.split()},
        levels={dml_name(name): level for level, names in file["levels"].items() for name in names.split()},
        withdrawn={op: opset for ops, opset in file["withdrawn"].items() for op in ops.split()},
        expanded=file["expanded"],
        partly_expanded=file["partly_expanded"],
    )
