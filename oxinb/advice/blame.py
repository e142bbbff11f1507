"""Finds the fewest nodes of a model that DirectML refuses or gets wrong."""

from collections.abc import Collection
from dataclasses import dataclass

from oxinb.activity import Report
from oxinb.analyses.isolate.faults import Examiner, Fault, FedModel, Symptom
from oxinb.analyses.isolate.parts import Parts
from oxinb.analyses.isolate.shrinker import Shrinker
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.rewrites.patch import origin

_MOST = 16  # nodes in a reproducer; more have no one cause


@dataclass(frozen=True)
class Blame:
    """`reproducer` fails by itself, so a remedy can be tried on it whatever other faults the model has.

    `ids` are its nodes in `whole`, and those that look just like them.
    """

    reproducer: FedModel
    whole: ModelGraph
    ids: frozenset[str]
    examiner: Examiner

    def repeats(self, earlier: "Blame") -> bool:
        """Whether the same operators fail in the same place. A rewrite changes ids, but not other nodes' outputs."""
        elsewhere = {name for node in earlier.whole.nodes if node.name not in earlier.ids for name in node.output}
        outputs = {name for each in self.ids for name in self.whole.by_id[each].output if name}
        own, former = (sorted(node.op_type for node in each.reproducer.graph.nodes) for each in (self, earlier))
        return own == former and bool(outputs) and outputs.isdisjoint(elsewhere)


def find_blame(
    whole: FedModel, examiner: Examiner, on_cpu: Collection[str], suspect: str, report: Report
) -> Blame | None:
    """Look among the nodes that do not make the values `on_cpu`, and first at the one that makes `suspect`."""
    parts = Parts(whole, Fault(Symptom.VALUES), examiner, 0)
    alone = [at for at, node in enumerate(parts.nodes) if suspect and suspect in node.output]
    if alone and (case := parts.model_of(alone)) and examiner.examine(case):
        return Blame(case, whole.graph, _in_the_whole(case.graph, whole.graph), examiner)
    rest = [at for at, node in enumerate(parts.nodes) if not any(name in on_cpu for name in node.output)]
    if (case := parts.model_of(rest) if on_cpu else whole) and (fault := examiner.examine(case)):
        shrinker = Shrinker(examiner, (case, fault), True, 0, report)
        if shrinker.repeats(case) and 0 < len((small := shrinker.shrunk((case, fault))[0]).graph.main_nodes) <= _MOST:
            return Blame(small, whole.graph, _in_the_whole(small.graph, whole.graph), examiner)
    return None


def _in_the_whole(reproducer: ModelGraph, whole: ModelGraph) -> frozenset[str]:
    """A model repeats its layers, and with them a node's fault."""
    ids = {origin(node) for node in reproducer.main_nodes} & whole.by_id.keys()
    if len(ids) != 1:
        return frozenset(ids)
    wanted = _looks(whole.site(whole.by_id[min(ids)]))
    alike = (node for node in whole.nodes if node.op_type == reproducer.main_nodes[0].op_type)
    return frozenset(ids | {node.name for node in alike if _looks(whole.site(node)) == wanted})


def _looks(site: Site) -> object:
    inputs = ((site.type_of(name), name in site.graph.stored) for name in site.node.input)
    settings = [site.constant(at) for at, name in enumerate(site.node.input) if site.type_of(name).name == "int64"]
    return site.key, list(site.node.attribute), settings, [(each.name, each.dims, stored) for each, stored in inputs]
