"""Looks for inputs that fill outputs which are empty on the workload."""

import time
from collections.abc import Callable
from contextlib import suppress

from oxinb.advice.data_sizes import data_sized, settings_of
from oxinb.advice.other_inputs import far_and_wide
from oxinb.execution.judging.difference import unreferenced
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.session import Outputs

_ENOUGH = 32  # elements; on a few, a wrong rewrite can be right by chance
_LONGEST_RUN, _MOST_SECONDS = 0.2, 10  # the next size can take many times as long


def filling_inputs(
    run: Callable[[Feeds], Outputs], graph: ModelGraph, fed: Inputs, outputs: Outputs
) -> list[tuple[Feeds, Outputs]] | None:
    """For each output, the run that gave it the most elements.

    None where a search would show nothing: the outputs are not finite, or data selects what is kept, as in a detector.
    """
    inferred = graph.without_stale_shapes().declared
    most = {name: 0 for name in outputs if 0 not in (inferred.get(name, UNKNOWN).dims or ())}
    settings = settings_of(graph)
    selected = data_sized(graph, fixed=settings)
    if any(name in selected or unreferenced(outputs[name]).elements for name in most):
        return None
    found, begun = dict[str, tuple[Feeds, Outputs]](), time.monotonic()
    for feeds in far_and_wide(graph, fed, settings) if most else ():
        start = time.monotonic()
        with suppress(RuntimeFailure):
            given = run(feeds)
            fuller = {name: size for name in most if (size := unreferenced(given[name]).elements) > most[name]}
            most, found = most | fuller, found | dict.fromkeys(fuller, (feeds, given))
        now = time.monotonic()
        if min(most.values()) >= _ENOUGH or now - start > _LONGEST_RUN or now - begun > _MOST_SECONDS:
            break
    return list({id(each): each for each in found.values()}.values())
