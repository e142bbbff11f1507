"""What to do next, in the terms of the notebook, the command and the explorer."""

import re
from enum import Enum, auto


class Audience(Enum):
    NOTEBOOK = auto()
    COMMAND = auto()
    WIDGET = auto()


class Remedy(Enum):
    """A sentence for each Audience, in their order."""

    SET_SHAPES = (
        "Pass shapes= to change them.",
        "Pass --shape to change them.",
        "Change them under Options.",
    )
    GIVE_SHAPE = (
        "Pass shapes={NAME: (...)} with its sizes.",
        "Pass --shape NAME=SIZES with its sizes.",
        "Give its sizes under Options.",
    )
    SMALLER_SHAPES = (
        "Pass smaller shapes={...}.",
        "Pass a smaller --shape.",
        "Give smaller sizes under Options.",
    )
    PIN_SHAPES = (
        "Pin the shapes (pin=True), if your inputs allow it.",
        "Pin the shapes (--pin), if your inputs allow it.",
        "Tick Pin shapes under Options, if your inputs allow it.",
    )
    GIVE_INPUTS = (
        "Pass inputs= to use your own.",
        "Pass --inputs to use your own.",
        "Give your own under Options, Inputs.",
    )
    NAME_THE_INPUT = (
        "Name the input that takes it, as in inputs={NAME: PATH}.",
        "In Python, name the input that takes it, as in inputs={NAME: PATH}.",
        "Choose the input that takes it, under Options, into.",
    )
    FEED_OTHERWISE = (
        "Pass shapes={...} or inputs={...} that the model accepts.",
        "Pass a --shape or --inputs that the model accepts.",
        "Give sizes or Inputs that the model accepts, under Options.",
    )
    MORE_SECONDS = (
        "Pass more seconds= for a steadier figure.",
        "Pass more --seconds for a steadier figure.",
        "Raise Seconds under Options for a steadier figure.",
    )
    PLACE = (
        "oxinb.place(model) says why.",
        "'oxinb place' says why.",
        "The graph, under Where does it run?, says why.",
    )
    ISOLATE = (
        "oxinb.isolate(model) finds the nodes that are to blame.",
        "In Python, oxinb.isolate(model) finds the nodes that are to blame.",
        "Isolate the fault, under Is it right?, finds the nodes that are to blame.",
    )
    ADVISE = (
        "oxinb.advise(model) looks for a fix and verifies it.",
        "'oxinb advise' looks for a fix and verifies it.",
        "Advise looks for a fix and verifies it.",
    )
    LOWER_THE_OPSET = (
        "oxinb.advise(model) lowers the opset where it can; otherwise export at an older one.",
        "'oxinb advise' lowers the opset where it can; otherwise export at an older one.",
        "Advise lowers the opset where it can; otherwise export at an older one.",
    )

    def words(self, audience: Audience = Audience.NOTEBOOK) -> str:
        return self.value[list(Audience).index(audience)]

    def __str__(self) -> str:
        return self.words()


def reworded(text: str, audience: Audience) -> str:
    """Give the remedies that were written into an error or a table in the audience's own words."""
    for remedy in Remedy:
        # Only as a sentence of its own, and not in a quoted name.
        text = re.sub(rf"(?<!\S){re.escape(str(remedy))}(?!\S)", remedy.words(audience), text)
    return text
