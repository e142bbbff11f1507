"""Sentences as the explorer shows them: they name its controls, and the nodes in them lead to the graph."""

import re
from collections.abc import Iterable
from functools import cached_property

from oxinb.placement.result import Placement
from oxinb.results.findings import Audience, Remedy
from oxinb.wording import printable

ALLOWING = {
    "pin": "fixed sizes",
    "steady-shapes": "slow changes of size",
    "float16": "float16",
    "narrow": "narrower types",
    "split": "a split with the CPU",
    "noise": "noise as an input",
    "runtime": "another runtime",
}
_OWN = "Under Options, give Inputs"
# Errors and saved tables are plain text, written for a notebook's reader.
_INSTEAD = {
    r"Pass shapes=\{\.\.\.\} or inputs=\{\.\.\.\}": "Under Options, give sizes or Inputs",
    r"Pass smaller shapes=\{\.\.\.\}": "Under Options, give smaller sizes",
    r"Pass shapes= to change that": "Change the sizes under Options",
    r"Pass inputs=\{\.\.\.\}": _OWN,
    **{re.escape(each.words()): each.words(Audience.WIDGET) for each in (Remedy.SET_SHAPES, Remedy.GIVE_INPUTS)},
    r"Pass inputs=? that": f"{_OWN} that",
    r"Say which input takes the file, as in inputs=\{NAME: PATH\}": "Under Options, choose the input that it goes into",
    r"shapes asks for": "Options asks for",
    r"so inputs= cannot give one value for it": "so clear Inputs under Options",
    r"\(pin=True\)": "(Options, Pin shapes)",
    r"more seconds= may": "more Seconds, under Options, may",
    r"pass your task's own metric=": "choose Judge by, under Options",
    r"Name it, as in carry=\{INPUT: OUTPUT\}": "Clear Steps under Options",
    r"Pass shapes=\{.*?\(\.\.\.\)\}": "Give its shape under Options",
    r"Check carry=, and that": "Check that",
    r"Pass steps= and carry= for": "Give Steps, under Options, for",
    r"oxinb\.place\(\) says": "The graph says",
    r"oxinb\.devices\(\) lists": "The provider switch lists",
    r"oxinb\.advise\(model\) lowers": "Advise lowers",
    r"Load the model again, and call oxinb\.advise on it": "Open the model again, and press Advise",
    r"\.table says": "the table says",
    r"in \.causes": "in the table of causes",
    r"so \.best is": "so the best is",
    r"its code_for\('python', on_device=True\) shows how": "bind them with ONNX Runtime's IOBinding",
    r"outputs=\[.*\]": "outputs to be ticked under May drop",
    r"outputs is empty; it can have .*": "Under May drop, leave one output unticked.",
    r"Add that to outputs, or pass carry=False": "Untick that under May drop",
}
_QUOTED = re.compile(r"(?<!\w)'(.+?)'(?!\w)")


def for_the_explorer(text: str) -> str:
    for pattern, words in _INSTEAD.items():
        text = re.sub(pattern, words, text)
    return re.sub(r"allow=\((.*?)\)", lambda found: f"Allow: {_allowing(found[1])}", text)


def _allowing(names: str) -> str:
    return ", ".join(ALLOWING.get(each, each) for each in re.findall(r"[\w-]+", names))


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
        pieces = _QUOTED.split(for_the_explorer(sentence))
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
