"""Finds which branches of a model's If nodes its inputs reach, and forces the others."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any, cast

import numpy as np
from onnx import NodeProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.rewrites.branches import Branch, branch_probe, open_ifs, switch_name, switchable
from oxinb.rewrites.opsets.inlining import as_inlined
from oxinb.rewrites.patch import origin, standard_nodes
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.session import WorkerSession
from oxinb.wording import shorten

_MOST_OUTER_IFS = 3


def branches_taken(graph: ModelGraph, sets: Iterable[Feeds]) -> list[list[Branch]]:
    """List the branches that each set of inputs takes. None, where the CPU cannot work out the conditions."""
    sets = list(sets)
    taken: list[list[Branch]] = [[] for _ in sets]
    if standard_nodes(graph, "If"):
        probe, branches = branch_probe(graph)
        with suppress(OxinbError), WorkerSession(Engine.cpu(local_host(), "none"), probe) as session:
            for own, feeds in zip(taken, sets, strict=True):
                with suppress(RuntimeFailure):
                    (numbers,) = session.run({name: feeds[name] for name in probe.inputs if name in feeds})[0].values()
                    own += (branches[number] for number in numbers if number >= 0)
    return taken


def with_branch_switches(
    file: ModelGraph, holders: Collection[str] | None = None
) -> tuple[ModelGraph, dict[str, NodeProto]]:
    """Add an input that inverts the condition of each If in `holders`, by default of all.

    Returns the new graph, and the model's If nodes.
    """
    ifs = open_ifs(graph := as_inlined(file))
    holders = ifs if holders is None else holders
    return switchable(graph, holders) if ifs and holders else graph, ifs


def switches_off(holders: Collection[str]) -> Feeds:
    """Return the feeds that leave these If nodes' conditions as they are."""
    return {switch_name(name): np.array(False) for name in holders}


def missed_branches(
    graph: ModelGraph,
    holders: Collection[str],
    sets: Iterable[Mapping[str, Any]],
    attempt: Callable[[Branch, Feeds], bool],
) -> list[Branch]:
    """Find the branches that do not run, though their If does. `graph` has a switch for each of `holders`.

    Each branch that no set takes is offered to `attempt`, with inputs that force it. If that returns True, the branch
    has run, and the search goes on inside it.
    """
    ifs, missed, seen = open_ifs(graph), list[Branch](), set[Branch]()
    off = switches_off(holders)
    frontier = [cast(Feeds, ChainMap(off, cast(Feeds, feeds))) for feeds in sets if ifs]  # read from disk when run
    wanted = [(Branch(name, "other branch"), frontier[0], own) for name, own in _ifs_in_loops(graph, holders)]
    while frontier:
        taken = branches_taken(graph, frontier)
        seen.update(*taken)
        others = {branch.other: feeds for feeds, own in zip(frontier, taken, strict=True) for branch in own}
        wanted += (
            (branch, feeds, ()) for branch, feeds in others.items() if branch.holder in ifs and branch not in seen
        )
        seen.update(others)
        frontier = []
        for branch, before, around in wanted:
            feeds = {**before, **{switch_name(name): np.array(True) for name in (branch.holder, *around)}}
            if attempt(branch, feeds):
                frontier.append(feeds)
            elif branch not in missed:
                missed.append(branch)
        wanted = []
    return missed


def _ifs_in_loops(graph: ModelGraph, holders: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each If inside a loop, with each choice of the Ifs around it to invert too.

    The branch that such an If takes cannot be observed, so every choice has to be tried.
    """
    ifs = open_ifs(graph)
    paths = {name: graph.file_nodes[ifs[name].name].graph for name in holders if name in ifs}
    for name, path in paths.items():
        if ":body" in path:
            around = [other for other in paths if f"/{ifs[other].name}:" in path][-_MOST_OUTER_IFS:]
            yield from ((name, chosen) for size in range(len(around) + 1) for chosen in combinations(around, size))


def nodes_in(holder: NodeProto, branch: Branch) -> list[NodeProto]:
    """List the nodes of a branch of the If, at any depth; of both branches, if it names neither."""
    bodies = dict(walk.bodies(holder))
    chosen = [bodies[branch.attribute]] if branch.attribute in bodies else bodies.values()
    return [node for body in chosen for _, node in walk.nodes(body)]


def branch_label(graph: ModelGraph, branch: Branch) -> str:
    """Name a branch for a message, as in "then_branch of 'choose'"."""
    node = graph.producers[branch.holder]
    return f"{branch.attribute} of '{shorten(graph.file_names.get(origin(node)) or branch.holder, 50)}'"
