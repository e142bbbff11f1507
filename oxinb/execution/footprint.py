"""Whether a model's sessions fit in memory together, and whether its outputs can be compared there."""

from collections.abc import Sequence

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import ValueType
from oxinb.runtime.engine import Engine
from oxinb.runtime.memory import SHARE_OF_FREE, configured_ceiling, free_memory
from oxinb.runtime.session import Outputs
from oxinb.wording import size

_SLACK = 1.25
_COPIES_OF_OUTPUTS = 8  # the notebook holds those of each provider, input and repeat at some point


def check_outputs_fit(outputs: Outputs) -> None:
    total = sum(getattr(each, "nbytes", 0) for each in outputs.values())
    if total * _COPIES_OF_OUTPUTS > (room := configured_ceiling() or free_memory()):
        raise OxinbError(
            f"The outputs take {size(total)}, and comparing them needs {_COPIES_OF_OUTPUTS} times that, where there "
            f"are {size(room)}. Try smaller inputs."
        )


def why_not_together(graph: ModelGraph, engines: Sequence[Engine]) -> str:
    """Empty where they fit, or where the memory is that of another machine and no ceiling is set."""
    stored = [(ValueType.of_stored(each).bytes or 0, bool(each.external_data)) for each in graph.stored.values()]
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
