"""Finds a small set of nodes that still fails, in few trials. It knows nothing of models."""

from collections.abc import Callable, Sequence

Fails = Callable[[Sequence[int]], bool]


def shrink(neighbours: Sequence[set[int]], fails: Fails) -> list[int]:
    """Return a failing set of nodes from which no single one can be left out.

    The nodes are numbered in running order, and fail when all are together.
    """
    prefix = _shortest_prefix(len(neighbours), fails)
    nearest = _by_distance(prefix - 1, neighbours)
    size = 1
    while size < prefix and not fails(nearest[:size]):
        size *= 2
    return _minimal(sorted(nearest[:size]), fails)


def _shortest_prefix(count: int, fails: Fails) -> int:
    """Find the fewest first nodes that fail. They need no values from the CPU, which may not run the model."""
    healthy, faulty = 0, count
    while faulty - healthy > 1:
        middle = (healthy + faulty) // 2
        healthy, faulty = (healthy, middle) if fails(range(middle)) else (middle, faulty)
    return faulty


def _by_distance(last: int, neighbours: Sequence[set[int]]) -> list[int]:
    """List the nodes up to `last`, those connected most closely to it first."""
    order, seen = [last], {last}
    for node in order:
        further = sorted((other for other in neighbours[node] - seen if other < last), reverse=True)
        seen.update(further)
        order += further
    return order + [node for node in reversed(range(last)) if node not in seen]


def _minimal(nodes: list[int], fails: Fails) -> list[int]:
    """Leave out ever smaller runs of nodes, for as long as the rest fails. This is delta debugging."""
    size = max(len(nodes) // 2, 1)
    while True:
        before, start = len(nodes), 0
        while start < len(nodes):
            rest = nodes[:start] + nodes[start + size :]
            if rest and fails(rest):
                nodes = rest
            else:
                start += size
        if size == 1 and len(nodes) == before:
            return nodes
        size = max(size // 2, 1)
