"""Joins a pipeline's stages: which output feeds which input, their order, and the names of the whole."""

import graphlib
from collections import Counter
from collections.abc import Mapping
from itertools import permutations
from typing import Any

from onnx import helper

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import FIRST, LATER, Part, StagedGraph
from oxinb.graph.values import declaration
from oxinb.model.inputs.roles import says
from oxinb.model.inputs.state import handed_over, misfit
from oxinb.wording import listing, quoted

Port = tuple[str, str]  # a stage, and one of its inputs or outputs
Graphs = Mapping[str, ModelGraph]
_USUAL = {"encoder_hidden_states": "last_hidden_state"}  # as Optimum exports an encoder and its decoder


def find_links(graphs: Graphs, given: Any) -> dict[Port, Port]:
    """The user's links, and for the other inputs an output of the same name."""
    if not isinstance(given, Mapping):
        raise OxinbError(f"links is a dict, such as {{'decoder.input': 'encoder.output'}}; not {given!r}.")
    links = {_port(graphs, "input", taker): _port(graphs, "output", giver) for taker, giver in given.items()}
    for position, (stage, graph) in enumerate(graphs.items()):
        for name in (each for each in graph.inputs if (stage, each) not in links):
            wanted = (name, _USUAL.get(name))
            givers = [(other, each) for each in wanted for other in graphs if each and each in graphs[other].outputs]
            givers = [each for each in givers if each[0] != stage]
            givers = [each for each in givers if each[0] in list(graphs)[:position]][-1:] or givers
            if len(givers) > 1:
                raise OxinbError(
                    f"'{stage}.{name}' could be fed by {quoted(map('.'.join, givers))}. Say which in links."
                )
            if givers:
                links[stage, name] = givers[0]
    for (stage, name), (source, output) in links.items():
        if why := misfit(graphs[stage].inputs[name], graphs[source].outputs[output]):
            raise OxinbError(f"'{stage}.{name}' cannot be fed from '{source}.{output}': {why}.")
    return links


def decoder_pair(graphs: Graphs) -> tuple[str, ...]:
    """The stages that are one decoder, without and with its cache. Empty if there are none."""
    return next((pair for pair in permutations(graphs, 2) if handed_over(*(graphs[name] for name in pair))), ())


def joined(graphs: Graphs, links: Mapping[Port, Port]) -> StagedGraph:
    """The whole takes and gives what no link does. A name that several stages have is written STAGE.NAME.

    A pair of decoders counts as one stage, so the whole has the inputs and outputs that a merged decoder would.
    """
    sorter = graphlib.TopologicalSorter({name: [to[0] for at, to in links.items() if at[0] == name] for name in graphs})
    first, later = decoder_pair(graphs) or ("", "")
    twins: dict[Port, Port] = {}
    if later:
        sorter.add(later, first)
        twins = {(later, name): (first, name) for name in (*graphs[first].inputs, *graphs[first].outputs)}
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise OxinbError(
            f"The stages form a cycle: {cycle}. A value for the next call is a carry, not a link."
        ) from None
    taken = [(stage, name) for stage in order for name in graphs[stage].inputs]
    inputs = [each for each in taken if each not in links and each not in twins]
    made = [(stage, name) for stage in order for name in graphs[stage].outputs if (stage, name) not in twins]
    outputs = [each for each in made if each not in links.values()]
    counts = Counter(name for _, name in (*inputs, *outputs))
    names = {each: ".".join(each) for each in made}
    names |= {each: each[1] if counts[each[1]] == 1 else ".".join(each) for each in (*inputs, *outputs)}
    names |= {each: names[links.get(twin, twin)] for each, twin in twins.items()}
    parts = [
        Part(
            stage,
            graphs[stage],
            {name: names[links.get((stage, name), (stage, name))] for name in graphs[stage].inputs},
            {name: names[stage, name] for name in graphs[stage].outputs},
            {first: FIRST, later: LATER}.get(stage, ""),
        )
        for stage in order
    ]
    fed = [declaration(names[stage, name], graphs[stage].inputs[name]) for stage, name in inputs]
    given = [declaration(names[stage, name], graphs[stage].outputs[name]) for stage, name in outputs]
    whole = helper.make_graph([], "pipeline", fed, given)
    caches = handed_over(graphs[first], graphs[later]) if later else {}
    return StagedGraph(
        helper.make_model(whole, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]),
        parts=parts,
        cache=[names[later, name] for name in caches if not says(name, "encoder")],
    )


def by_stage(
    whole: StagedGraph, given: Mapping[str, Any] | None, *, dimensions: bool = False
) -> dict[str, dict[str, Any]]:
    """The user's `inputs` or `shapes` under each stage's own names. A linked input's `dimensions` are not set."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise OxinbError("shapes is a dict, such as {'x': (1, 3, 224, 224)} or {'batch': 4}.")
    found, used = dict[str, dict[str, Any]](), set[str]()
    for part in whole.parts:
        free = [own for own, name in part.inputs.items() if name in whole.inputs]
        keys = {key: own for own in free for key in (own, f"{part.name}.{own}")}
        if dimensions:
            linked = {dim for own, each in part.graph.inputs.items() if own not in free for dim in each.dims or ()}
            dims = {dim for own in free for dim in part.graph.inputs[own].dims or () if isinstance(dim, str)}
            keys, used = {dim: dim for dim in dims - linked} | keys, used | dims
        found[part.name] = {own: given[key] for key, own in keys.items() if key in given}
        used.update(keys)
    if unknown := [name for name in given if name not in used and name not in whole.inputs]:
        raise OxinbError(f"The pipeline has no input {quoted(unknown)}. Its inputs are {quoted(whole.inputs)}.")
    return found


def _port(graphs: Graphs, kind: str, text: Any) -> Port:
    for stage, graph in sorted(graphs.items(), key=lambda each: -len(each[0])):
        if isinstance(text, str) and text.startswith(f"{stage}."):
            known, name = graph.inputs if kind == "input" else graph.outputs, text[len(stage) + 1 :]
            if name not in known:
                raise OxinbError(f"links names '{text}', but the {kind}s of '{stage}' are {quoted(known)}.")
            return stage, name
    raise OxinbError(f"links names {text!r}. Write STAGE.NAME, where STAGE is {listing(map(repr, graphs), last='or')}.")
