"""Finds the nodes that a sentence or a table names, so that each can lead to the graph."""

import re
from collections.abc import Iterable
from functools import cached_property

from oxinb.placement.result import Placement
from oxinb.wording import printable

_QUOTED = re.compile(r"(?<!\w)'(.+?)'(?!\w)")


class Links:
    """Finds the node of the graph on show. `named` are more (name, id) pairs: a node that was fused has its own."""

    def __init__(self, placement: Placement | None, named: Iterable[tuple[str, str]] = ()) -> None:
        self._nodes, self._named = placement.nodes if placement else None, named

    def by_id(self, id: str) -> str:
        """The id of a placed node, for its own or for that of a node of the file. Empty if there is none."""
        return self._ids.get(id, "")

    def by_name(self, name: str) -> str:
        head, cut, tail = name.partition("…")
        if cut and name not in self._names:
            found = [id for each, id in self._names.items() if each.startswith(head) and each.endswith(tail)]
            return found[0] if len(found) == 1 else ""
        return self._names.get(name, "")

    def split(self, sentence: str) -> list[tuple[str, str]]:
        """Pieces of text, each with the id that it leads to, if any."""
        pieces = _QUOTED.split(sentence)
        return [(f"'{each}'", self.by_name(each)) if at % 2 else (each, "") for at, each in enumerate(pieces)]

    @cached_property
    def _ids(self) -> dict[str, str]:
        rows = [] if self._nodes is None else list(zip(self._nodes["id"], self._nodes["sources"], strict=True))
        return {source: id for id, sources in reversed(rows) for source in sources} | {id: id for id, _ in rows}

    @cached_property
    def _names(self) -> dict[str, str]:
        own = () if self._nodes is None else zip(self._nodes["name"].tolist(), self._nodes["id"].tolist(), strict=True)
        found: dict[str, str] = {}
        for name, id in (*own, *self._named):
            found.setdefault(printable(name), self.by_id(id))
        return found
