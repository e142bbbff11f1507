"""A provider's kernels: which operators, at which versions, on which types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import TensorProto

from oxinb.graph.operators import operator_key
from oxinb.graph.site import Site
from oxinb.graph.values import ValueType, type_name
from oxinb.runtime.host import Host

_OPEN_ENDED = 2**31 - 1


def type_key(value: ValueType) -> str:
    """Spell a type as the tables do: `float32`, `seq(int64)`."""
    element = f"map({type_name(value.key)},{type_name(value.element)})" if value.key else type_name(value.element)
    return {"sequence": f"seq({element})", "optional": f"optional({element})"}.get(value.kind, element)


@dataclass(frozen=True)
class Kernel:
    """One kernel. `inputs` and `outputs` name each parameter's type constraint, and `types` what each accepts."""

    version: int
    inputs: list[str]
    outputs: list[str]
    types: dict[str, list[str]]

    def refused_type(self, site: Site) -> tuple[str, list[str]] | None:
        """Find a type of the node's that the kernel does not accept, and those that it would. None if all fit."""
        bound: dict[str, str] = {}
        for constraints, names in ((self.inputs, site.node.input), (self.outputs, site.node.output)):
            for constraint, name in zip(constraints, names, strict=False):
                if name and site.type_of(name).element:
                    bound.setdefault(constraint, type_key(site.type_of(name)))
        refused = ((bound[key], accepted) for key, accepted in self.types.items() if key in bound)
        return next(((found, accepted) for found, accepted in refused if found not in accepted), None)


@dataclass(frozen=True)
class Operator:
    """An operator's kernels. `versions` are all that the runtime has a schema for, with a kernel or without."""

    versions: list[int]
    kernels: list[Kernel]

    def version_at(self, opset: int) -> int:
        return max((version for version in self.versions if version <= opset), default=0)

    def kernels_at(self, opset: int) -> list[Kernel]:
        version = self.version_at(opset)
        return [kernel for kernel in self.kernels if kernel.version == version]


@dataclass(frozen=True)
class KernelTable:
    runtime: str
    operators: Mapping[str, Operator]

    def find(self, site: Site) -> Operator | None:
        return self.operators.get(site.key)

    def matches(self, site: Site) -> bool:
        operator = self.find(site)
        return operator is not None and any(not kernel.refused_type(site) for kernel in operator.kernels_at(site.opset))

    @classmethod
    def from_json(cls, table: Mapping[str, Any]) -> "KernelTable":
        operators = {
            key: Operator(entry["versions"], [Kernel(**kernel) for kernel in entry["kernels"]])
            for key, entry in table["operators"].items()
        }
        return cls(table["runtime"], operators)


@cache
def cpu_kernels(host: Host) -> KernelTable:
    return KernelTable.from_json(read_kernels(host, "CPUExecutionProvider"))


def read_kernels(host: Host, provider: str) -> dict[str, Any]:
    """Ask a worker's runtime for a provider's kernels, and return them in the form of the JSON file."""
    listed = host.call("kernels", "listing kernels", provider=provider)
    schemas: dict[str, dict[int, dict[str, list[str]]]] = {}
    for domain, op, version, inputs, outputs in listed["schemas"]:
        schemas.setdefault(operator_key(domain, op), {})[version] = {"inputs": inputs, "outputs": outputs}
    operators: dict[str, Any] = {key: {"versions": sorted(schemas[key]), "kernels": []} for key in sorted(schemas)}
    for domain, op, (first, last), constraints in listed["kernels"]:
        key = operator_key(domain, op)
        types = {name: sorted(map(_to_type_key, accepted)) for name, accepted in sorted(constraints.items())}
        for version, parameters in schemas.get(key, {}).items():
            # A kernel with no end version matches only the schema that it starts at.
            if version == first or first < version <= last < _OPEN_ENDED:
                operators[key]["kernels"].append({"version": version, **parameters, "types": types})
    for operator in operators.values():
        operator["kernels"].sort(key=lambda kernel: (kernel["version"], str(kernel["types"])))
    return {"runtime": host.facts["runtime"], "operators": {k: v for k, v in operators.items() if v["kernels"]}}


def _to_type_key(runtime_type: str) -> str:
    def element(found: re.Match[str]) -> str:
        return type_name(TensorProto.DataType.Value(found[1].upper()))

    return re.sub(r"(?<!_)tensor\((\w+)\)", element, runtime_type)
