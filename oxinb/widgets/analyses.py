"""The further questions that the explorer can put, each on a tab of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from oxinb.advice.advise import advise
from oxinb.advice.fix import FLOAT16, NARROW, PIN
from oxinb.analyses.isolate.isolate import isolate
from oxinb.analyses.layers.layer_errors import layer_errors
from oxinb.analyses.profile.profile import profile
from oxinb.analyses.sweep.sweep import sweep
from oxinb.model.inputs.sizes import dimension_labels, dynamic_axes
from oxinb.model.model import graph_of
from oxinb.widgets.calls import Call
from oxinb.widgets.choice import Choice
from oxinb.wording import shorten

_SWEEP_FACTORS = (1, 2, 4, 8)
_MOST_SWEEPS = 8


@dataclass(frozen=True)
class Analysis:
    """`offers` gives the calls that can be made for a choice, by the text of their button."""

    title: str
    about: str
    offers: Callable[[Choice], dict[str, Call]]


def _layers(choice: Choice) -> dict[str, Call]:
    return {
        "Measure each layer": Call(layer_errors, choice.feeding, (choice.providers,)),
        "Each on its own too": Call(layer_errors, {**choice.feeding, "isolated": True}, (choice.providers,)),
    }


def _sweeps(choice: Choice) -> dict[str, Call]:
    offers, sizes, inputs = {}, choice.sizes, {} if choice.inputs else graph_of(choice.model).inputs
    keywords = {"providers": choice.providers, "shapes": choice.shapes, "seconds": choice.seconds}
    for ((name, axis), dim), label in zip(dynamic_axes(inputs).items(), dimension_labels(inputs).values(), strict=True):
        shape = sizes[name]
        points = [shape[axis] * factor for factor in _SWEEP_FACTORS]
        over = {dim: points} if dim else {name: [(*shape[:axis], each, *shape[axis + 1 :]) for each in points]}
        offers[f"Vary {shorten(label, 30)}"] = Call(sweep, keywords, (over,))
    return dict(list(offers.items())[:_MOST_SWEEPS])


def _advice(choice: Choice) -> dict[str, Call]:
    keywords = {**choice.feeding, "provider": replace(choice.placing, pin=False)}
    return {
        "Advise": Call(advise, keywords),
        "Also allow pinning, float16 and narrowing": Call(advise, {**keywords, "allow": (PIN, FLOAT16, NARROW)}),
    }


ANALYSES = {
    "advice": Analysis("Advice", "Tries the fixes that fit the model, and verifies each.", _advice),
    "profile": Analysis(
        "Profile",
        "The time of each node. The graph can then be coloured by it.",
        lambda choice: {"Profile": Call(profile, choice.feeding, (choice.provider,))},
    ),
    "sweep": Analysis("Sweep", "Latency at up to eight times the size of a dynamic dimension.", _sweeps),
    "layer_errors": Analysis("Layers", "The error of each tensor. The graph can then be coloured by it.", _layers),
    "isolation": Analysis(
        "Isolate",
        "Shrinks a failure or a wrong output to the fewest nodes, ready for a bug report.",
        lambda choice: {"Isolate the fault": Call(isolate, choice.feeding, (choice.provider,))},
    ),
}
