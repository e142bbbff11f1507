"""The copies between CPU and GPU memory that a placement causes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields

import pandas as pd
from onnx import GraphProto, NodeProto

from oxinb.backends.directml.queries import HOST_OUTPUT_OPERATORS, host_inputs
from oxinb.graph import walk
from oxinb.graph.inference import Inference
from oxinb.runtime.providers import CPU, DIRECTML

UPLOAD, DOWNLOAD = "cpu->directml", "directml->cpu"


@dataclass(frozen=True)
class _Transfer:
    """`memcpy` is true where the runtime adds a node for the copy. `cause_id` is empty for the model's own edges."""

    tensor: str
    direction: str
    bytes: int | None
    cause: str
    cause_id: str
    graph: str
    per_iteration: bool
    memcpy: bool


def find_transfers(
    known: Inference, devices: Mapping[str, str], names: Mapping[str, str], *, cpu_slots: bool = True
) -> pd.DataFrame:
    """`cpu_slots`: whether kernels keep shapes and similar arguments in CPU memory, as ONNX Runtime's do."""
    rows: list[_Transfer] = []
    memory: dict[str, str] = {}

    def visit(graph: GraphProto, path: str, holder: NodeProto | None, in_loop: bool) -> None:
        def add(name: str, direction: str, cause: NodeProto | None, memcpy: bool) -> None:
            size = known.sized[name].bytes if name in known.sized else None
            label = names[cause.name] if cause else "graph input" if direction == UPLOAD else "graph output"
            rows.append(_Transfer(name, direction, size, label, cause.name if cause else "", path, in_loop, memcpy))

        readers: dict[str, dict[str, NodeProto]] = defaultdict(dict)  # the first that reads a value in each memory
        producers = {}
        for node in graph.node:
            on_cpu = host_inputs(known.site(node)) if cpu_slots else ()
            for index, name in enumerate(node.input):
                if name and name not in known.weights:
                    readers[name].setdefault(CPU if index in on_cpu else devices[node.name], node)
            for name in node.output:
                producers[name] = node
                memory[name] = CPU if cpu_slots and node.op_type in HOST_OUTPUT_OPERATORS else devices[node.name]
        downloaded = set()
        for name, wanted in readers.items():
            producer, source = producers.get(name), memory.get(name, CPU)
            if source == DIRECTML and CPU in wanted:
                downloaded.add(name)
                add(name, DOWNLOAD, wanted[CPU], memcpy=producer is not None)
            # A value from outside that both sides read arrives in CPU memory, wherever it was.
            if DIRECTML in wanted and (source == CPU or (producer is None and CPU in wanted)):
                add(name, UPLOAD, producer or holder, memcpy=producer is not None or CPU in wanted)
        destination = devices[holder.name] if holder else CPU
        for name in dict.fromkeys(each.name for each in graph.output if each.name not in known.weights):
            if name not in downloaded and memory.get(name, CPU) != destination:
                add(name, DOWNLOAD if destination == CPU else UPLOAD, holder, memcpy=False)
        for node in graph.node:
            for attribute, body in walk.bodies(node):
                visit(body, f"{path}/{node.name}:{attribute}", node, in_loop or node.op_type != "If")

    visit(known.copy.proto.graph, walk.MAIN, None, in_loop=False)
    table = pd.DataFrame(map(asdict, rows), columns=[field.name for field in fields(_Transfer)])
    return table.astype({"bytes": float, "per_iteration": bool, "memcpy": bool})
