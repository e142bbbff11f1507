"""The copies between CPU and GPU memory that a placement causes."""

import math
from collections import defaultdict
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from oxinb.backends.protocol import Backend
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.placement.rows import TransferRow, directions
from oxinb.runtime.providers import CPU


def find_transfers(
    graph: ModelGraph, backend: Backend, devices: Mapping[str, str], names: Mapping[str, str]
) -> list[TransferRow]:
    rows: list[TransferRow] = []
    memory: dict[str, str] = {}
    upload, download = directions(backend.device)

    def visit(scope: GraphProto, path: str, holder: NodeProto | None, in_loop: bool) -> None:
        def add(name: str, direction: str, cause: NodeProto | None, memcpy: bool) -> None:
            size = graph.sized.get(name, UNKNOWN).bytes
            label = names[cause.name] if cause else "graph input" if direction == upload else "graph output"
            rows.append(
                TransferRow(
                    name,
                    direction,
                    math.nan if size is None else size,
                    label,
                    cause.name if cause else "",
                    path,
                    in_loop,
                    memcpy,
                )
            )

        readers: dict[str, dict[str, NodeProto]] = defaultdict(dict)  # the first that reads a value in each memory
        producers = {}
        for node in scope.node:
            on_cpu = backend.host_inputs(site := graph.site(node))
            for index, name in enumerate(node.input):
                if name and name not in graph.weights:
                    readers[name].setdefault(CPU if index in on_cpu else devices[node.name], node)
            for name in node.output:
                producers[name] = node
                memory[name] = CPU if backend.host_outputs(site) else devices[node.name]
        downloaded = set()
        for name, wanted in readers.items():
            producer, source = producers.get(name), memory.get(name, CPU)
            if source == backend.device and CPU in wanted:
                downloaded.add(name)
                add(name, download, wanted[CPU], memcpy=producer is not None)
            # A value from outside that both sides read arrives in CPU memory, wherever it was.
            if backend.device in wanted and (source == CPU or (producer is None and CPU in wanted)):
                add(name, upload, producer or holder, memcpy=producer is not None or CPU in wanted)
        destination = devices[holder.name] if holder else CPU
        for name in dict.fromkeys(each.name for each in scope.output if each.name not in graph.weights):
            if name not in downloaded and memory.get(name, CPU) != destination:
                add(name, download if destination == CPU else upload, holder, memcpy=False)
        for node in scope.node:
            for attribute, body in walk.bodies(node):
                visit(body, f"{path}/{node.name}:{attribute}", node, in_loop or node.op_type != "If")

    visit(graph.scopes[walk.MAIN], walk.MAIN, None, in_loop=False)
    return rows
