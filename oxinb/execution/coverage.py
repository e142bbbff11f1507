"""Which branches of a model's If nodes its inputs reach. What they do not reach is not tested."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.rewrites.branches import Branch, branch_probe, open_ifs
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.patch import origin, standard_nodes
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.session import WorkerSession
from oxinb.wording import shorten


def branches_taken(graph: ModelGraph, sets: Iterable[Feeds]) -> list[list[Branch]]:
    """For each set of inputs. A set on which the CPU cannot work the conditions out takes none."""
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


def unreached(file: ModelGraph, sets: Iterable[Feeds]) -> list[str]:
    """In words, each branch that no set takes, though one gets to its If."""
    try:
        graph = inlined(file)
    except CannotFix:
        graph = file
    taken, ifs = dict.fromkeys(chain.from_iterable(branches_taken(graph, sets))), open_ifs(graph)
    missed = (each.other for each in taken if each.holder in ifs and each.other not in taken)
    return [branch_label(graph, each) for each in missed]


def branch_label(graph: ModelGraph, branch: Branch) -> str:
    node = graph.producers[branch.holder]
    return f"{branch.attribute} of '{shorten(graph.file_names.get(origin(node)) or branch.holder, 50)}'"
