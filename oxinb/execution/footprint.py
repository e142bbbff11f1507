"""Whether a model's sessions fit in memory together, and whether its outputs can be compared there."""

from collections.abc import Sequence

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.graph.values import ValueType
from oxinb.runtime.engine import Engine
from oxinb.runtime.memory import SHARE_OF_FREE, configured_ceiling, free_memory
from oxinb.wording import size

_SLACK = 1.25
_COPIES = 8  # at some point the notebook holds those of each provider, set of inputs and repeat


def check_room(what: str, total: int) -> None:
    """For the bytes of one call's "inputs" or "outputs"."""
    if total * _COPIES > (room := configured_ceiling() or free_memory()):
        raise OxinbError(
            f"The {what} take {size(total)}. Working with them needs {_COPIES} times that, and the limit is the "
            f"{size(room)} of memory that there is. Try smaller inputs."
        )


def why_not_together(graph: ModelGraph, engines: Sequence[Engine]) -> str:
    """Empty where they fit, or where the memory is that of another machine and no ceiling is set."""
    tensors = (each for part in graphs_in(graph) for each in part.stored.values())
    stored = [(ValueType.of_stored(each).bytes or 0, bool(each.external_data)) for each in tensors]
    weights = sum(each for each, _ in stored) * _SLACK
    kept_file = sum(each for each, external in stored if not external)  # a session holds on to the file's bytes
    # A software adapter's memory is the worker's own, and it keeps a second copy for the upload.
    needed = sum(kept_file + weights * (2 if each.adapter and each.adapter.software else 1) for each in engines)
    ceiling = configured_ceiling() or (SHARE_OF_FREE * free_memory() if engines[0].host.is_here else needed)
    if needed > ceiling:
        return f"Together the sessions would take about {size(needed)}, and the worker may take {size(ceiling)}."
    for adapter in {each.adapter for each in engines if each.adapter and not each.adapter.software}:
        sharing = sum(each.adapter == adapter for each in engines)
        if sharing > 1 and weights < adapter.memory < sharing * weights:
            return f"Together the sessions would take about {size(sharing * weights)}, more than {adapter.name} has."
    return ""
