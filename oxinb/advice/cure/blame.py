"""Finds the fewest nodes of a candidate that DirectML refuses or gets wrong."""

from dataclasses import dataclass, replace

from oxinb.advice.candidate import Candidate
from oxinb.advice.verification import Verifier
from oxinb.analyses.isolate.faults import Case, Examiner, Fault, Symptom
from oxinb.analyses.isolate.parts import Parts
from oxinb.analyses.isolate.shrinker import Shrinker
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.model.model import graph_of
from oxinb.rewrites.patch import origin


@dataclass(frozen=True)
class Blame:
    """`reproducer` fails by itself, so a remedy can be tried on it whatever other faults the model has.

    `ids` are its nodes in `whole`, and those that look just like them.
    """

    reproducer: Case
    whole: ModelGraph
    ids: frozenset[str]
    examiner: Examiner

    def repeats(self, earlier: "Blame") -> bool:
        """Whether the same operators fail in the same place. A rewrite changes ids, but not other nodes' outputs."""
        elsewhere = {name for node in earlier.whole.nodes if node.name not in earlier.ids for name in node.output}
        outputs = {name for each in self.ids for name in self.whole.by_id[each].output if name}
        own, former = (sorted(node.op_type for node in each.reproducer.graph.nodes) for each in (self, earlier))
        return own == former and bool(outputs) and outputs.isdisjoint(elsewhere)


def find_blame(verifier: Verifier, candidate: Candidate) -> Blame | None:
    """On the first inputs that show a fault, and among the nodes that are not yet kept on the CPU."""
    graph, judge = graph_of(candidate), replace(verifier.judge, metric=None)
    examiner = Examiner(verifier.runs.engine_for(candidate.provider), judge)
    for example in verifier.reference.examples:
        case: Case | None = Case(graph, example.feeds)
        if case and candidate._on_cpu:
            parts = Parts(case, Fault(Symptom.VALUES), examiner, 0)
            case = parts.case([at for at, node in enumerate(parts.nodes) if candidate._on_cpu.isdisjoint(node.output)])
        if case and (fault := examiner.examine(case)):
            shrinker = Shrinker(examiner, (case, fault), True, 0, verifier.experiment.report)
            if shrinker.repeats(case):
                smallest = shrinker.shrunk((case, fault))[0]
                return Blame(smallest, graph, _in_the_whole(smallest.graph, graph), examiner)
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
