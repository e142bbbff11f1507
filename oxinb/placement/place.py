"""`place`: where each node of a model runs."""

from oxinb.errors import OxinbError
from oxinb.model.model import Model, ModelLike, load
from oxinb.model.sizes import Shapes, choose_sizes
from oxinb.placement.node_table import node_table
from oxinb.placement.observation import observed_devices
from oxinb.placement.placed_graph import placed_graph
from oxinb.placement.result import Placement
from oxinb.results.provenance import Provenance
from oxinb.runtime.devices import engines_for
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import explain
from oxinb.runtime.providers import DIRECTML, ProviderLike, labelled


def place(
    model: ModelLike, *, shapes: Shapes | None = None, pin: bool = False, provider: ProviderLike = DIRECTML
) -> Placement:
    """Find out which nodes DirectML takes and which fall to the CPU. Needs no input values."""
    (engine,) = engines_for(labelled(provider))
    if engine.fell_back:
        raise OxinbError(f"Placement cannot be observed here. {engine.fell_back}")
    return place_on(engine.with_options(pin=True) if pin else engine, load(model), shapes)


def place_on(engine: Engine, model: Model, shapes: Shapes | None) -> Placement:
    sizes = choose_sizes(model._copy.inputs, shapes)
    copy = model._copy.pinned(sizes.shapes) if engine.provider.pin else model._copy
    placed = placed_graph(engine, copy)
    failure = explain(placed.failure, model._file_names) if placed.failure else ""
    if failure and not placed.assignment:
        raise OxinbError(f"The runtime cannot load '{model.name}'. {failure}")
    devices = observed_devices(engine, copy, placed)
    return Placement(
        model=model.name,
        provenance=Provenance.of([engine]),
        source="observed",
        nodes=node_table(model, placed, {node_id: {"device": device} for node_id, device in devices.items()}),
        notes=(f"The nodes were placed, but no session could be created. {failure}",) if failure else (),
    )
