"""Unpacks the quantised weights of a small language model, which trades memory for the time of a token."""

from oxinb.advice.move import Move, Role, State
from oxinb.graph import walk
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import Change
from oxinb.rewrites.unpacked_weights import RULE

_MOST_WEIGHTS = 200e6  # a larger model was quantised in order to fit, and its steps are bound by the bytes read


def _gain(state: State) -> float:
    if not (state.provider.max_length and state.lab.ms > 0):
        return 0
    sites = filter(RULE.matches, map((graph := graph_of(state.model)).site, graph.nodes))
    return 1.4 if 0 < sum(site.get("K") * site.get("N") for site in sites) <= _MOST_WEIGHTS else 0


def _propose(state: State) -> Change | None:
    """Unpack the weights, and delete the packed ones that nothing reads any more."""
    if (change := RULE.apply(state.graph)) and change.proto:
        graph = change.proto.graph
        read = {name for _, node in walk.nodes(graph) for name in node.input}
        walk.remove(
            graph.initializer, lambda tensor: tensor.name not in read and tensor.name not in state.graph.defaults
        )
        walk.constants_to_initializers(graph)
    return change


MOVE = Move(RULE.name, _propose, Role.SPEED, gain=_gain, cost=1.5)
