"""Which nodes share a box. A group is a run of nodes in running order, so no grouping can make a cycle."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from oxinb.graph.walk import MAIN
from oxinb.views.graph.network import Network

_WHOLE_MODEL, _WHOLE_GROUP = 250, 40  # up to these sizes every node is drawn
_SMALLEST_GROUP, _FEWEST_PARTS, _MOST_PARTS = 3, 4, 30
_FALLBACKS_SHOWN, _NEIGHBOURS_SHOWN = 8, 7


class Folding:
    """`opened` are the groups that have been opened, each after any that holds it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._scopes = _scopes(network)
        self.reset()

    @property
    def runs(self) -> list[range]:
        return [range(*ends) for ends in pairwise(sorted(self._cuts))]

    def reset(self, *, whole_up_to: int = _WHOLE_MODEL) -> None:
        """Fold a large model, leaving its costliest fallbacks in view."""
        network, everything = self._network, range(self._network.placed)
        self._cuts = {0, network.placed}
        self.opened: list[range] = []
        in_main = [index for index in everything if network.rows[index].graph == MAIN]
        if network.placed <= _WHOLE_GROUP:
            self._isolate(everything)
        elif len(in_main) <= whole_up_to:
            self._isolate(in_main)
            self._cuts.update(_changes(everything, [_outermost_body(network.rows[i].graph) for i in everything]))
        else:
            while len(largest := max(self.runs, key=len)) > max(network.placed / _FEWEST_PARTS, _WHOLE_GROUP):
                self._split(largest)
        costliest = list(network.fallbacks)[:_FALLBACKS_SHOWN]
        self._isolate(costliest)
        if costliest:
            self._isolate(network.around(costliest[0], steps=2, most=_NEIGHBOURS_SHOWN))
        self._dissolve_small_groups()

    def open(self, node: int, *, wholly: bool = False) -> None:
        """Split the group that holds `node` into its parts, or `wholly` into nodes."""
        if len(run := self._run_of(node)) > 1:
            self.opened.append(run)
            (self._isolate if wholly else self._split)(run)
            self._dissolve_small_groups()

    def reveal(self, node: int) -> bool:
        """Take `node` and its neighbours out of their groups. Returns whether it was in one."""
        if len(run := self._run_of(node)) <= 1:
            return False
        self.opened.append(run)
        self._isolate(self._network.around(node, steps=1, most=_NEIGHBOURS_SHOWN))
        self._dissolve_small_groups()
        return True

    def close(self, run: range) -> None:
        """Fold one of the opened groups again, with those inside it."""
        self._cuts.difference_update(run[1:])
        self.opened = [each for each in self.opened if not (run.start <= each.start and each.stop <= run.stop)]

    def close_all(self) -> None:
        self.reset(whole_up_to=0)

    def title(self, run: range) -> str:
        rows, scope = self._network.rows[run.start : run.stop], self._shared_scope(run)
        if scope:
            return "/".join(scope)
        if (first := self._scopes[run[0]]) and (last := self._scopes[run[-1]]) and first[0] != last[0]:
            return f"{first[0]} … {last[0]}"
        return ", ".join(op for op, _ in Counter(row.op for row in rows).most_common(3))

    def _run_of(self, node: int) -> range:
        return next((run for run in self.runs if node in run), range(0))

    def _isolate(self, nodes: Iterable[int]) -> None:
        self._cuts.update(cut for node in nodes for cut in (node, node + 1))

    def _dissolve_small_groups(self) -> None:
        self._isolate([node for run in self.runs if len(run) < _SMALLEST_GROUP for node in run])

    def _shared_scope(self, run: range) -> tuple[str, ...]:
        scopes = self._scopes[run.start : run.stop]
        low, high = min(scopes), max(scopes)
        return low[: next((i for i, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low))]

    def _split(self, run: range) -> None:
        if len(run) <= _WHOLE_GROUP:
            return self._isolate(run)
        depth = len(self._shared_scope(run))
        cuts = (
            _changes(run, [self._scopes[index][depth : depth + 1] for index in run])
            or _changes(run, [self._network.rows[index].partition for index in run])
            or list(run[_WHOLE_GROUP::_WHOLE_GROUP])
        )
        step = len(cuts) // _MOST_PARTS + 1
        self._cuts.update(cuts[step - 1 :: step])


def _changes(run: range, keys: Sequence[object]) -> list[int]:
    return [index for index, (before, key) in zip(run[1:], pairwise(keys), strict=True) if key != before]


def _outermost_body(graph: str) -> list[str]:
    return graph.split("/")[:2]


def _scopes(network: Network) -> list[tuple[str, ...]]:
    """A body is a scope, and so is each part of a name but the last. A node without one stays with the node before."""
    scopes: list[tuple[str, ...]] = []
    graph = None
    for row in network.rows[: network.placed]:
        if new_graph := row.graph != graph:
            graph, parts = row.graph, row.graph.split("/")
            bodies = tuple(network.graph_title("/".join(parts[: end + 1])) for end in range(1, len(parts)))
        named = tuple(filter(None, row.name.split("/")[:-1])) if row.sources and not bodies else ()
        scopes.append(bodies + named if named or new_graph else scopes[-1])
    return scopes
