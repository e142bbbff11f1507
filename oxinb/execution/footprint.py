"""Checks that a model's sessions fit in memory together, and that its outputs can be compared there."""

from collections.abc import Sequence

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.graph.values import ValueType
from oxinb.runtime.engine import Engine
from oxinb.runtime.memory import SHARE_OF_FREE, configured_ceiling, free_memory
from oxinb.wording import size

_SLACK = 1.25  # what a session takes, as a multiple of its weights
_COPIES = 8  # the notebook may hold one for each provider, set of inputs and repeat


def check_room(what: str, total: int) -> None:
    """Raise unless memory has room to work with `total` bytes of one call's "inputs" or "outputs"."""
    if total * _COPIES > (room := configured_ceiling() or free_memory()):
        raise OxinbError(
            f"The {what} take {size(total)}. oxinb needs {_COPIES} times that to work with them, and the limit is "
            f"{size(room)} of memory. Try smaller inputs."
        )


def why_not_together(graph: ModelGraph, engines: Sequence[Engine]) -> str:
    """Explain why the engines' sessions cannot all be in memory at once.

    Empty where they fit, or where the memory is that of another machine and no ceiling is set.
    """
    tensors = (tensor for part in graphs_in(graph) for tensor in part.stored.values())
    stored = [(ValueType.of_stored(tensor).bytes or 0, bool(tensor.external_data)) for tensor in tensors]
    weights = sum(nbytes for nbytes, _ in stored) * _SLACK
    kept_file = sum(nbytes for nbytes, external in stored if not external)  # a session holds on to the file's bytes
    # A software adapter's memory is the worker's own, and it keeps a second copy for the upload.
    needed = sum(kept_file + weights * (2 if engine.adapter and engine.adapter.software else 1) for engine in engines)
    ceiling = configured_ceiling() or (SHARE_OF_FREE * free_memory() if engines[0].host.is_here else needed)
    if needed > ceiling:
        return f"Together the sessions would take about {size(needed)}, and the worker may take {size(ceiling)}."
    for adapter in {engine.adapter for engine in engines if engine.adapter and not engine.adapter.software}:
        sharing = sum(engine.adapter == adapter for engine in engines)
        if sharing > 1 and weights < adapter.memory < sharing * weights:
            return f"Together the sessions would take about {size(sharing * weights)}, more than {adapter.name} has."
    return ""
