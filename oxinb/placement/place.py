"""`place`: where each node of a model runs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from oxinb.backends.devices import engines_for
from oxinb.backends.directml import probes
from oxinb.backends.directml.faults import find_hazards
from oxinb.backends.kernels import directml_kernels
from oxinb.backends.tables.target import Target, TargetLike, target_or_none
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import Inference, without_weights
from oxinb.model.inputs.request import sizes_for
from oxinb.model.inputs.sizes import Shapes, Sizes
from oxinb.model.model import Model, ModelLike, load
from oxinb.placement import outline
from oxinb.placement.arithmetic import operations
from oxinb.placement.extraction import extract
from oxinb.placement.node_table import node_table, placed_names
from oxinb.placement.observation import observed_devices
from oxinb.placement.optimised.placed_graph import PlacedGraph, placed_graph
from oxinb.placement.partitions import find_partitions
from oxinb.placement.placing import explain_routing, own_graph
from oxinb.placement.prediction import predict
from oxinb.placement.reasons import explain_nodes
from oxinb.placement.result import Placement
from oxinb.placement.transfers import find_transfers
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, explain, lacks_operator
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike, labelled
from oxinb.wording import listing, quoted


@dataclass(frozen=True)
class _Decision:
    """Who got each node. `with_weights` makes the placed graph again, whole."""

    source: str
    placed: PlacedGraph
    devices: dict[str, str]
    adapter_types: Collection[str]
    with_weights: Callable[[], PlacedGraph]
    notes: list[str]


def place(
    model: ModelLike,
    *,
    shapes: Shapes | None = None,
    pin: bool = False,
    observe: bool | None = None,
    provider: ProviderLike = DIRECTML,
    adapter_types: Collection[str] | None = None,
    target: TargetLike | None = None,
) -> Placement:
    """Find out which nodes DirectML takes, which fall to the CPU, and why. Needs no input values.

    observe: True asks DirectML or raises; False predicts; by default it asks where DirectML is present.
    shapes: the sizes that transfers are worked out for. With `pin` the inputs are also declared so.
    adapter_types: predict for an adapter with these of "float16", "int8", "int64", "float64", "int4" and
        "float16-shaders". The default is all but the last.
    target: predict for another backend's table of operators: "oxionnx", "basic", "basic-1.0" to "basic-1.3", or
        the path of a CSV or JSON file.
    """
    model = load(model)
    (chosen,) = labelled([provider])
    if chosen._kind != DIRECTML:
        raise OxinbError(f"place() shows what DirectML takes, so its provider cannot be '{chosen.name}'.")
    if table := target_or_none(chosen.target if target is None else target):
        if observe:
            raise OxinbError(f"Target '{table.name}' is a table, so it cannot be observed. Leave out observe=True.")
        if adapter_types is not None:
            raise OxinbError(f"Target '{table.name}' states its own types. Leave out adapter_types.")
        return _place_for(table, Engine(local_host(), chosen), model, shapes, pin=pin or chosen.pin)
    if adapter_types is not None:
        if observe:
            raise OxinbError("adapter_types describes an adapter to predict for, so it cannot go with observe=True.")
        if unknown := sorted(set(adapter_types) - set(probes.ADAPTER_TYPES)):
            raise OxinbError(f"adapter_types has {quoted(unknown)}; it can have {quoted(probes.ADAPTER_TYPES)}.")
    if observe is False or adapter_types is not None:
        engine = Engine(local_host(), chosen).on_cpu("A prediction was asked for.")
    else:
        (engine,) = engines_for([chosen])
        if observe and engine.fell_back:
            raise OxinbError(f"Placement cannot be observed here. {engine.fell_back}")
    placement = place_on(engine.with_options(pin=True) if pin else engine, model, shapes, adapter_types)
    if observe and placement.source != "observed":
        raise OxinbError(
            f"The runtime lacks an operator of '{model.name}', so its placement cannot be observed. "
            "Leave out observe=True, or name the operator's library: oxinb.load(model, custom_ops=PATH)."
        )
    return placement


def place_on(
    engine: Engine, model: Model, shapes: Shapes | None, adapter_types: Collection[str] | None = None
) -> Placement:
    """Observes if the engine has an adapter, and predicts otherwise."""
    if target := target_or_none(engine.provider.target):
        return _place_for(target, engine, model, shapes, pin=engine.provider.pin)
    sizes = sizes_for(model._copy, {}, shapes)
    copy = model._copy.pinned(sizes.shapes) if engine.provider.pin else model._copy
    try:
        decision = _decide(engine, model, copy, adapter_types)
    except RuntimeFailure as failure:
        raise OxinbError(f"The runtime cannot load '{model.name}'. {explain(failure.raw, model._file_names)}") from None
    placed, devices = decision.placed, decision.devices
    known, names = Inference(placed.copy, sizes.shapes), placed_names(model, placed)
    rows = explain_nodes(known, devices, names, decision.adapter_types)
    _add_costs(rows, known, devices)
    notes = decision.notes
    if not placed.optimised:
        notes.append("The runtime wrote no optimised graph, so these are the file's own nodes.")
    return Placement(
        model=model.name,
        provenance=Provenance.of([engine]),
        source=decision.source,
        nodes=node_table(model, placed, rows),
        transfers=find_transfers(known, devices, names),
        warnings=find_hazards(known, devices, names, fusion=engine.provider.fusion),
        shapes=sizes.shapes,
        notes=(*model.notes, *notes, *_size_notes(sizes, pin=engine.provider.pin)),
        _adapter_types=tuple(decision.adapter_types),
        _wiring=outline.wiring(known),
        _values=outline.values(known),
        _extract=lambda ids, name: extract(model, decision.with_weights(), sizes.shapes, ids, name),
    )


def _place_for(target: Target, engine: Engine, model: Model, shapes: Shapes | None, *, pin: bool) -> Placement:
    sizes = sizes_for(model._copy, {}, shapes)

    def graph_of(copy: ModelGraph) -> PlacedGraph:
        return own_graph(copy.pinned(sizes.shapes) if pin else copy)

    placed = graph_of(model._copy.derive(without_weights(model._copy)))
    known, names = Inference(placed.copy, sizes.shapes), placed_names(model, placed)
    rows = explain_routing(known, target)
    devices = {node_id: row["device"] for node_id, row in rows.items()}
    _add_costs(rows, known, devices)
    return Placement(
        model=model.name,
        provenance=Provenance.of([engine.on_cpu("A target is predicted.")]),
        source="predicted",
        target=target.name,
        nodes=node_table(model, placed, rows),
        transfers=find_transfers(known, devices, names, cpu_slots=False),
        warnings=find_hazards(known, dict.fromkeys(devices, CPU), names, fusion=False),  # they are DirectML's own
        shapes=sizes.shapes,
        notes=(*target.notes, *model.notes, *_size_notes(sizes, pin=pin)),
        _planned=target.planned,
        _wiring=outline.wiring(known),
        _values=outline.values(known),
        _extract=lambda ids, name: extract(model, graph_of(model._copy), sizes.shapes, ids, name),
    )


def _size_notes(sizes: Sizes, *, pin: bool) -> list[str]:
    chosen = [f"'{name}' {list(shape)}" for name, shape in sizes.shapes.items() if name in sizes.chosen]
    note = f"{'Pinned to' if pin else 'Sizes are for'} {listing(chosen, most=4)}. Pass shapes= to change that."
    return [note] if chosen else []


def _decide(engine: Engine, model: Model, copy: ModelGraph, adapter_types: Collection[str] | None) -> _Decision:
    if engine.adapter:
        try:
            return _observe(engine, model, copy)
        except RuntimeFailure as failure:
            if not lacks_operator(failure.raw):
                raise
            engine, adapter_types = engine.on_cpu(str(failure)), probes.adapter_types(engine.host, engine.adapter)
    return _predict(engine, model, copy, adapter_types)


def _observe(engine: Engine, model: Model, copy: ModelGraph) -> _Decision:
    assert engine.adapter
    placed, notes = placed_graph(engine, copy), []
    if placed.failure and not placed.assignment and not placed.optimised:
        raise RuntimeFailure(placed.failure)
    if placed.failure:
        notes.append(
            f"The nodes were placed, but no session could be created. {explain(placed.failure, model._file_names)}"
        )
    if (runtime := engine.host.facts["runtime"]) != (rules := directml_kernels().runtime):
        notes.append(f"Observed on ONNX Runtime {runtime}, but the reasons follow the rules of {rules}.")
    types = probes.adapter_types(engine.host, engine.adapter)
    devices = observed_devices(engine, copy, placed)
    return _Decision("observed", placed, devices, types, lambda: placed_graph(engine, copy, with_weights=True), notes)


def _predict(engine: Engine, model: Model, copy: ModelGraph, adapter_types: Collection[str] | None) -> _Decision:
    types = probes.DEFAULT_ADAPTER_TYPES if adapter_types is None else adapter_types
    prediction = predict(engine, copy, types)
    notes = [
        f"Predicted by the rules of ONNX Runtime {directml_kernels().runtime}, for an adapter with {listing(types)}."
    ]
    if failure := prediction.placed.failure:
        notes.append(f"The CPU cannot create a session of this model. {explain(failure, model._file_names)}")

    def with_weights() -> PlacedGraph:
        return predict(engine, copy, types, with_weights=True).placed

    return _Decision("predicted", prediction.placed, prediction.devices, types, with_weights, notes)


def _add_costs(rows: dict[str, dict[str, Any]], known: Inference, devices: dict[str, str]) -> None:
    graphs = (graph for _, graph in walk.graphs(known.copy.proto.graph))
    for number, nodes in enumerate(each for graph in graphs for each in find_partitions(graph, devices)):
        for node in nodes:
            row = rows[node.name]
            row.update(partition=number, flops=operations(known.site(node)) if row["real_work"] else 0.0)
