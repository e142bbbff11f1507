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

_MOST_NODES = 16  # nodes in a reproducer; more have no one cause


@dataclass(frozen=True)
class Blame:
    """The nodes that cause a fault.

    reproducer: fails by itself, so a remedy can be tried on it whatever other faults the model has.
    ids: its nodes in `whole`, and the nodes that look just like them.
    """

    reproducer: FedModel
    whole: ModelGraph
    ids: frozenset[str]
    examiner: Examiner

    def repeats(self, earlier: "Blame") -> bool:
        """True if the same operators fail in the same place as `earlier`.

        The place is known by outputs, because a rewrite changes ids but not other nodes' outputs.
        """
        other_outputs = {name for node in earlier.whole.nodes if node.name not in earlier.ids for name in node.output}
        outputs = {name for node_id in self.ids for name in self.whole.by_id[node_id].output if name}
        operators, earlier_operators = (
            sorted(node.op_type for node in blame.reproducer.graph.nodes) for blame in (self, earlier)
        )
        return operators == earlier_operators and bool(outputs) and outputs.isdisjoint(other_outputs)


def find_blame(
    whole: FedModel, examiner: Examiner, on_cpu: Collection[str], suspect: str, report: Report
) -> Blame | None:
    """Shrink a faulty model to the nodes that cause the fault. None if no small set of them does.

    The node that makes the value `suspect` is tried first, by itself. Nodes that make the values `on_cpu` are left out.
    """
    parts = Parts(whole, Fault(Symptom.VALUES), examiner, 0)
    alone = [at for at, node in enumerate(parts.nodes) if suspect and suspect in node.output]
    if alone and (case := parts.model_of(alone)) and examiner.examine(case):
        return Blame(case, whole.graph, _matching_ids(case.graph, whole.graph), examiner)
    rest = [at for at, node in enumerate(parts.nodes) if not any(name in on_cpu for name in node.output)]
    if (case := parts.model_of(rest) if on_cpu else whole) and (fault := examiner.examine(case)):
        shrinker = Shrinker(examiner, (case, fault), True, 0, report)
        if (
            shrinker.repeats(case)
            and 0 < len((small := shrinker.shrunk((case, fault))[0]).graph.main_nodes) <= _MOST_NODES
        ):
            return Blame(small, whole.graph, _matching_ids(small.graph, whole.graph), examiner)
    return None


def _matching_ids(reproducer: ModelGraph, whole: ModelGraph) -> frozenset[str]:
    """Find the reproducer's nodes in the whole. For a single node, add those just like it: layers repeat."""
    ids = {origin(node) for node in reproducer.main_nodes} & whole.by_id.keys()
    if len(ids) != 1:
        return frozenset(ids)
    wanted = _signature(whole.site(whole.by_id[min(ids)]))
    alike = (node for node in whole.nodes if node.op_type == reproducer.main_nodes[0].op_type)
    return frozenset(ids | {node.name for node in alike if _signature(whole.site(node)) == wanted})


def _signature(site: Site) -> object:
    """Gather what decides a node's kernel: its operator, attributes, integer settings, types and shapes."""
    inputs = ((site.type_of(name), name in site.graph.stored) for name in site.node.input)
    settings = [site.constant(at) for at, name in enumerate(site.node.input) if site.type_of(name).name == "int64"]
    return site.key, list(site.node.attribute), settings, [(own.name, own.dims, stored) for own, stored in inputs]
