"""DirectML's rules as a back end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from onnx import NodeProto

from oxinb.backends.directml import probes, queries, rules
from oxinb.backends.directml.execution import EXECUTION
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import When
from oxinb.backends.directml.faults.runs import cured_in
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.protocol import Backend, Effect, Refusal, WarningRow
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.remedies import Remedy
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import AT_RUN_TIME, DEFAULT, WINDOWSML
from oxinb.wording import count, listing


@dataclass(frozen=True)
class DirectML(Backend):
    adapter_types: tuple[str, ...] = probes.DEFAULT_ADAPTER_TYPES
    fusion: bool | str = True
    runtime: str = DEFAULT

    @classmethod
    def of(cls, engine: Engine, adapter_types: Collection[str] | None) -> "DirectML":
        """Make the rules for the engine's adapter if it has one, or else for an adapter with these types."""
        if engine.adapter:
            adapter_types = probes.adapter_types(engine.host, engine.adapter, EXECUTION)
        types = cls.adapter_types if adapter_types is None else tuple(adapter_types)
        return cls(types, engine.provider._fusion, engine.meant_runtime)

    def refusal(self, site: Site) -> Refusal | None:
        return rules.refusal(site, self.adapter_types)

    def notes(self, observed_on: str | None) -> list[str]:
        known = directml_kernels().runtime
        if self.runtime == WINDOWSML:  # its kernels are the same
            note = f"Predicted for Windows ML's runtime, on an adapter with {listing(self.adapter_types)}."
            return [note] if observed_on is None else []
        if observed_on is None:
            return [
                f"Predicted by the rules of ONNX Runtime {known}, for an adapter with {listing(self.adapter_types)}."
            ]
        note = f"Observed on ONNX Runtime {observed_on}, but the reasons follow the rules of {known}."
        return [] if observed_on == known else [note]

    def unexplained(self) -> str:
        return (
            f"The runtime chose the CPU, and none of the rules of ONNX Runtime {directml_kernels().runtime} explains "
            "it. Another runtime version or the adapter's driver may be the cause."
        )

    def has_kernel(self, site: Site) -> bool:
        return directml_kernels().matches(site)

    def host_inputs(self, site: Site) -> tuple[int, ...]:
        return queries.host_inputs(site)

    def host_outputs(self, site: Site) -> bool:
        return site.node.op_type in ("Shape", "Size", "SequenceLength")

    def warnings(self, graph: ModelGraph, taken: Collection[str], names: Mapping[str, str]) -> list[WarningRow]:
        present = [fault for fault in FAULTS if fault.name not in cured_in(self.runtime)]
        rows, faults_of = [], cache(lambda key: [fault for fault in present if fault.is_about(key)])
        for path, scope in graph.scopes.items():
            sites = [graph.site(node) for node in scope.node if node.name in taken]
            holder = next((node for node in scope.node if any(walk.bodies(node))), None)
            dynamic = {site.node.name: site.node for site in sites if self._is_dynamic(site)}
            if self.fusion == AT_RUN_TIME:
                dynamic = {}
            found = []
            for site in sites:
                fused = bool(self.fusion) and not (holder and len(sites) > 1) and site.node.name not in dynamic
                for fault in faults_of(site.key):
                    if fault.applies(site) and _shows(fault.when, site, fused, taken):
                        found.append((site.node, (fault.effect, fault.name, fault.detail)))
            if (
                self.fusion == AT_RUN_TIME
                and path == walk.MAIN
                and (node := holder or self._first_copying_node(graph, taken))
            ):
                why = "has control flow" if holder else "runs on the CPU, and needs a copy to or from the GPU"
                detail = f"Fusion at run time cannot create a session, because '{names[node.name]}' {why}."
                found.append((node, (Effect.REFUSED, "runtime-fusion", detail)))
            elif self.fusion and len(sites) > 1 and holder:
                detail = _control_flow_detail(holder, names, path, len(sites))
                found.append((holder, (Effect.UNFUSED, "control-flow", detail)))
            elif self.fusion and len(sites) > 1 and dynamic:
                detail = _dynamic_shapes_detail(graph, len(dynamic), len(sites))
                found.append((next(iter(dynamic.values())), (Effect.UNFUSED, "dynamic-shapes", detail)))
            rows += [WarningRow(node.name, names[node.name], node.op_type, *warning) for node, warning in found]
        return sorted(rows, key=lambda row: list(Effect).index(row.kind))

    def _first_copying_node(self, graph: ModelGraph, taken: Collection[str]) -> NodeProto | None:
        """The first CPU node that shares a value with DirectML in the GPU's memory."""
        for node in graph.main_nodes:
            on_gpu = node.name in taken
            for at, name in enumerate(node.input):
                if (producer := graph.producers.get(name)) and on_gpu != (producer.name in taken):
                    if on_gpu and at not in self.host_inputs(graph.site(node)):
                        return producer
                    if not on_gpu and not self.host_outputs(graph.site(producer)):
                        return node
        return None

    def _is_dynamic(self, site: Site) -> bool:
        """Whether DirectML cannot fuse the node, because a shape, or an input that it reads on the CPU, may vary."""
        node = site.node
        on_host = (node.input[index] for index in self.host_inputs(site) if site.has_input(index))
        shapes = (site.type_of(name).shape for name in (*node.input, *node.output) if name)
        return not self.host_outputs(site) and (
            any(name not in site.graph.weights for name in on_host) or None in shapes
        )


def _shows(when: When, site: Site, fused: bool, taken: Collection[str]) -> bool:
    """Whether a fault that shows only in some sessions does so at this node."""
    if when is When.FUSED_WITH_PRODUCER:
        producer = site.graph.producers.get(site.node.input[0])
        return fused and producer is not None and producer.name in taken
    return fused or when is When.ALWAYS


def _dynamic_shapes_detail(graph: ModelGraph, dynamic: int, taken: int) -> str:
    no_remedy = "The inputs are static already: these sizes follow from the data, or cannot be inferred."
    return (
        f"Dynamic shapes keep DirectML from fusing {dynamic:,} of its {count(taken, 'node')}, "
        f"which can multiply the latency. {no_remedy if graph.is_static else Remedy.PIN_SHAPES}"
    )


def _control_flow_detail(holder: NodeProto, names: Mapping[str, str], path: str, taken: int) -> str:
    where = "the main graph" if path == walk.MAIN else "its graph"
    remedy = (
        "Export only the branch that you use." if holder.op_type == "If" else "Unroll it, or loop outside the model."
    )
    return (
        f"Because of {holder.op_type} '{names[holder.name]}', DirectML fuses nothing in {where}, and sends "
        f"{count(taken, 'node')} to the GPU one by one. {remedy}"
    )
