"""`place`: where each node of a model runs."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from oxinb.backends.directml.probes import ADAPTER_TYPES
from oxinb.backends.protocol import Backend, WarningRow
from oxinb.backends.registry import backend_for, engines_for, execution_for
from oxinb.backends.tables.backend import TableBackend
from oxinb.backends.tables.target import TargetLike, target_or_none
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import UNKNOWN, Shape
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import InputRequest, Inputs
from oxinb.model.inputs.sizes import Shapes, Sizes
from oxinb.model.links import by_stage
from oxinb.model.loading import load
from oxinb.model.model import Model, ModelLike, graph_of
from oxinb.model.notes import newer_opsets
from oxinb.model.pipeline import Pipeline
from oxinb.paths import note_read, sparing
from oxinb.placement import outline
from oxinb.placement.nodes import node_rows
from oxinb.placement.placer import Placer
from oxinb.placement.result import Placement
from oxinb.placement.rows import NodeRow, Source, TransferRow, ValueRow, WiringRow
from oxinb.placement.sizes import measured_sizes
from oxinb.placement.stages import joined_placement
from oxinb.placement.transfers import find_transfers
from oxinb.remedies import Remedy
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import WorkerLost, retried
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import (
    CPU,
    DEFAULT,
    DIRECTML,
    Provider,
    ProviderLike,
    StageProviders,
    labelled,
    stage_providers,
)
from oxinb.wording import listing, quoted


@sparing()
def place(
    model: ModelLike | Pipeline,
    *,
    shapes: Shapes | None = None,
    pin: bool = False,
    observe: bool | None = None,
    provider: ProviderLike | StageProviders = DIRECTML,
    adapter_types: Collection[str] | None = None,
    target: TargetLike | None = None,
) -> Placement:
    """Find out which nodes DirectML takes, which fall to the CPU, and why. Needs no input values.

    observe: True asks DirectML or raises; False predicts; by default it asks where DirectML is present.
    provider: such as "directml:1", "directml@windowsml" or "webgpu". A plug-in provider is always observed.
    shapes: the sizes that transfers are worked out for. With `pin` the inputs are also declared so.
    adapter_types: predict for an adapter with these of "float16", "int8", "int64", "float64", "int4" and
        "float16-shaders". The default is all but the last.
    target: predict for another backend's table of operators: "oxionnx", "basic", "basic-1.0" to "basic-1.3", or
        the path of a CSV or JSON file.
    """
    model = load(model)
    if isinstance(model, Pipeline):
        options = {"pin": pin, "observe": observe, "adapter_types": adapter_types, "target": target}
        return _place_stages(model, shapes, stage_providers(model.stages, provider), options)
    (chosen,) = labelled([provider])
    if (execution := execution_for(chosen)).is_plugin:
        if observe is False or adapter_types is not None or target_or_none(target):
            raise OxinbError(f"{execution.title} can only be observed. Leave out observe, adapter_types and target.")
        observe = True
    elif chosen._kind != DIRECTML:
        raise OxinbError(f"place() shows what DirectML or a plug-in takes, so its provider cannot be '{chosen.name}'.")
    if table := target_or_none(chosen.target if target is None else target):
        if observe:
            raise OxinbError(f"Target '{table.name}' is a table, so it cannot be observed. Leave out observe=True.")
        if adapter_types is not None:
            raise OxinbError(f"Target '{table.name}' states its own types. Leave out adapter_types.")
    elif adapter_types is not None:
        if observe:
            raise OxinbError("adapter_types describes an adapter to predict for, so it cannot go with observe=True.")
        if unknown := sorted(set(adapter_types) - set(ADAPTER_TYPES)):
            raise OxinbError(f"adapter_types has {quoted(unknown)}; it can have {quoted(ADAPTER_TYPES)}.")
    sizes = InputRequest(graph_of(model), {}, shapes).sizes()
    engine = placing_engine(
        replace(chosen, pin=pin or chosen.pin, target=None), False if table or adapter_types is not None else observe
    )
    backend = TableBackend(table) if table else backend_for(engine, adapter_types)
    placement = (place_on if observe else _observed_or_predicted)(engine, model, sizes, backend)
    if observe and placement.source != Source.OBSERVED:
        raise OxinbError(
            f"The runtime lacks an operator of '{model.name}', or a form of one, so its placement cannot be observed. "
            "Leave out observe=True, or name the operator's library: oxinb.load(model, custom_ops=PATH)."
        )
    return placement


def _place_stages(
    pipeline: Pipeline, shapes: Shapes | None, providers: dict[str, Provider], options: dict[str, Any]
) -> Placement:
    """Each stage at the sizes that those before it give."""
    whole, stages, linked = pipeline._joined, {}, dict[str, Shape]()
    note_read(*pipeline._whole._files)
    for part, asked in zip(whole.parts, by_stage(whole, shapes, dimensions=True).values(), strict=True):
        own = asked | {name: linked[link] for name, link in part.inputs.items() if link in linked}
        if providers[part.name]._kind != CPU:
            stages[part.name] = place(pipeline.stages[part.name], shapes=own, provider=providers[part.name], **options)
        if part.outputs.values() - whole.outputs.keys():
            graph = part.graph.with_shapes(InputRequest(part.graph, {}, own).sizes().shapes)
            known = {name: graph.sized.get(name, UNKNOWN).shape for name in part.outputs}
            known |= measured_sizes(part.graph, graph, None) if None in known.values() else {}
            linked |= {link: shape for name, link in part.outputs.items() if (shape := known[name]) is not None}
    if not stages:
        raise OxinbError("place() shows what DirectML takes, so not every stage can be on the CPU.")
    return joined_placement(pipeline, stages)


def model_notes(model: Model, engines: Sequence[Engine]) -> tuple[str, ...]:
    """Without those on what the default runtime is too old for, if it took no part."""
    moot = newer_opsets(graph_of(model))
    if not (moot and all(each.host.is_windowsml for each in engines)):
        return model.notes
    return tuple(each for each in model.notes if each not in moot)


def placing_engine(provider: Provider, observe: bool | None) -> Engine:
    """It has an adapter where placement is to be observed."""
    if observe is False:
        # Each runtime optimises in its own way, so its own CPU does that where it is set up.
        host = (
            local_host()
            if provider.runtime == DEFAULT
            else engines_for([Provider(CPU, runtime=provider.runtime)])[0].host
        )
        return Engine(host, provider).on_cpu("A prediction was asked for.")
    (engine,) = engines_for([provider])
    if observe and engine.fell_back:
        raise OxinbError(f"Placement cannot be observed here. {engine.fell_back}")
    return engine


def placement_for(engines: Sequence[Engine], model: Model, fed: Inputs) -> Placement | None:
    """That of the first DirectML provider, or else plug-in, at the sizes that were run. None if it cannot be placed."""
    if isinstance(graph_of(model), StagedGraph):
        return None
    predicting = Engine(engines[0].host, Provider(DIRECTML)).on_cpu("No DirectML provider was named.")
    plugins = sorted((each for each in engines if execution_for(each.provider).is_plugin), key=lambda e: not e.adapter)
    engine = next((each for each in engines if each.provider._kind == DIRECTML), next(iter(plugins), predicting))
    if engine.fell_back and engine.provider._kind != DIRECTML:
        return None
    sizes = replace(fed.sizes, chosen=frozenset())
    with suppress(OxinbError):
        return _observed_or_predicted(engine, model, sizes, feeds=fed.feeds)
    return None


def _observed_or_predicted(
    engine: Engine, model: Model, sizes: Sizes, backend: Backend | None = None, feeds: Feeds | None = None
) -> Placement:
    """Some kernels crash when they are created unfused, as they are for placing."""
    try:
        return retried(lambda: place_on(engine, model, sizes, backend, feeds))
    except WorkerLost as lost:
        if not engine.adapter or engine.execution.is_plugin:
            raise
        predicted = place_on(engine.on_cpu("DirectML crashed."), model, sizes, backend, feeds)
        crash = f"Asking DirectML failed, so this is a prediction. {lost}"
        return replace(predicted, notes=(crash, *predicted.notes), _crash=crash)


def place_on(
    engine: Engine, model: Model, sizes: Sizes | None = None, backend: Backend | None = None, feeds: Feeds | None = None
) -> Placement:
    """Observes if the engine has an adapter, and predicts otherwise. `feeds` are for sizes that only a run gives."""
    sizes, backend = sizes or InputRequest(graph_of(model), {}, None).sizes(), backend or backend_for(engine)
    placer = Placer(engine.on_cpu("A target is predicted.") if backend.target else engine, backend, model, sizes.shapes)
    source, placed, devices = placer.decide()
    file, graph = graph_of(model), placed.graph
    names, taken = placed.names(file), {node_id for node_id, device in devices.items() if device != CPU}
    transfers, measured = find_transfers(graph, backend, devices, names), {}
    if any(math.isnan(each.bytes) and each.graph == walk.MAIN for each in transfers) and (
        measured := measured_sizes(file, graph, feeds)
    ):
        placed = replace(placed, graph=(graph := graph.with_sizes(measured)))
        transfers = find_transfers(graph, backend, devices, names)
    chosen = [f"'{name}' {list(shape)}" for name, shape in sizes.shapes.items() if name in sizes.chosen]
    sized = f"{'Pinned to' if engine.provider.pin else 'Sizes are for'} {listing(chosen, most=4)}." if chosen else ""
    own = placer.notes(source, placed)
    if measured:
        made_up = ", on made-up inputs" if feeds is None else ""
        own.append(f"Sizes that depend on the data are from one run on the CPU{made_up}.")
    of_model = model_notes(model, [placer.engine])
    notes = [*own, *of_model] if backend.target else [*of_model, *own]
    return Placement(
        model=model.name,
        provenance=Provenance.of([placer.engine]),
        source=source.value,
        target=backend.target,
        nodes=table_of(NodeRow, node_rows(file, placed, backend, devices)),
        transfers=table_of(TransferRow, transfers),
        warnings=table_of(WarningRow, backend.warnings(graph, taken, names)),
        shapes=sizes.shapes,
        notes=(*notes, f"{sized} {Remedy.SET_SHAPES}") if sized else tuple(notes),
        _failure=placer.failure(source, placed),
        _chosen_sizes=sized,
        _device=backend.device,
        _runtime=placer.engine.meant_runtime,
        _planned=backend.planned,
        _adapter_types=backend.adapter_types,
        _level_unstated=tuple(n.name for n in graph.nodes if n.name in taken and backend.level_unstated(graph.site(n))),
        _wiring=table_of(WiringRow, outline.wiring(graph)),
        _values=table_of(ValueRow, outline.values(graph)),
        _placer=placer,
    )
