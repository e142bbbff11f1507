"""The questions that the explorer can put, each as the call that answers it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from oxinb.advice.advise import advise
from oxinb.advice.move import PERMISSIONS
from oxinb.analyses.compare.compare import compare
from oxinb.analyses.compare.two_files import compare_models
from oxinb.analyses.isolate.isolate import isolate
from oxinb.analyses.layers.layer_errors import layer_errors
from oxinb.analyses.profile.profile import profile
from oxinb.analyses.sweep.sweep import sweep
from oxinb.placement.place import place
from oxinb.runtime.providers import DIRECTML
from oxinb.widgets.calls import Call, Named
from oxinb.widgets.choice import Choice, Sizing
from oxinb.widgets.settings import DROPPED

PLACEMENT, RUN, LAYERS, ISOLATION, ADVICE = "placement", "run", "layer_errors", "isolation", "advice"
_MOST_NODES_TO_OBSERVE = 25_000  # the runtime's own partitioning is quadratic: two minutes for 100,000
_SWEEP_FACTORS = (1, 2, 4, 8)


@dataclass(frozen=True)
class SizeOf:
    input: str

    def __str__(self) -> str:
        return f"size of '{self.input}'"


Fact = str | SizeOf  # an argument's name, or an input's size


@dataclass(frozen=True)
class Analysis:
    """`rejudged`: a tolerance changes its verdict without a run. `whole`: it takes a pipeline too."""

    button: str
    about: str
    call: Callable[[Choice, Sizing], Call]
    rejudged: bool = False
    whole: bool = False

    def facts(self, choice: Choice, sizing: Sizing) -> dict[Fact, Any]:
        """The settings that its result depends on. They are read off the call, so that none can be forgotten."""
        call = self.call(choice, sizing)
        ignored = ("shapes", "seconds", "tolerance") if self.rejudged else ("shapes", "seconds")
        arguments: dict[Fact, Any] = {name: each for name, each in call.keywords.items() if name not in ignored}
        sizes: dict[Fact, Any] = {SizeOf(name): list(each) for name, each in sizing.sizes.items()}
        return {**arguments, "sweep": call.over, **sizes}


def _judging(choice: Choice) -> dict[str, Any]:
    return {**choice.feeding, "steps": choice.settings.steps, "tolerance": choice.settings.tolerance}


def _with_metric(choice: Choice) -> dict[str, Any]:
    metric = choice.settings.metric
    return _judging(choice) | {"metric": metric} | ({"tolerance": None} if metric else {})


def _place(choice: Choice, sizing: Sizing) -> Call:
    is_huge = len(choice.subject.graph.file_names) > _MOST_NODES_TO_OBSERVE
    observe = False if is_huge and choice.on_device._kind == DIRECTML else None
    return Call(place, {"shapes": sizing.told, "provider": choice.staged(choice.on_device), "observe": observe})


def _run(choice: Choice, sizing: Sizing) -> Call:
    keywords = {"providers": choice.providers, **_with_metric(choice), "seconds": choice.settings.seconds}
    if not (original := choice.version.original):
        return Call(compare, keywords)
    if original.graph.inputs != (own := choice.subject.graph.inputs):  # it is fed in the original's names
        renamed = dict(zip(own.keys() - original.graph.inputs, original.graph.inputs.keys() - own, strict=False))
        keywords["shapes"] = {renamed.get(n, n): each for n, each in sizing.sizes.items() if n not in sizing.own}
        if choice.settings.into in renamed:
            keywords["inputs"] = choice.set(into=renamed[choice.settings.into]).inputs
    return Call(compare_models, keywords, original=_original(choice))


def _original(choice: Choice) -> Named | None:
    original = choice.version.original
    return Named(original.model, "original", f"'{original.model.name}'", original.content) if original else None


def _layers(choice: Choice, _: Sizing) -> Call:
    own = {"isolated": choice.settings.isolated, "original": _original(choice)}
    return Call(layer_errors, {"providers": choice.providers, **_judging(choice), **own})


def sweepable(choice: Choice, sizing: Sizing | None) -> list[str]:
    """The dimensions that the user's own values do not settle."""
    own = sizing.own if sizing else frozenset()
    return [label for label, (name, _) in choice.dimensions(sizing).items() if name not in own]


def sweep_points(choice: Choice, sizing: Sizing) -> tuple[str, tuple[int, ...]]:
    if not (labels := sweepable(choice, sizing)):
        return "", ()
    label = choice.settings.over if choice.settings.over in labels else labels[0]
    name, axis = choice.dimensions(sizing)[label]
    return label, choice.settings.points or tuple(max(sizing.sizes[name][axis], 1) * each for each in _SWEEP_FACTORS)


def _sweep(choice: Choice, sizing: Sizing) -> Call:
    label, points = sweep_points(choice, sizing)
    over: Mapping[str, Any] = {label: list(points)}
    if label:
        name, axis = choice.dimensions(sizing)[label]
        if not (choice.subject.graph.inputs[name].dims or ())[axis]:
            shape = sizing.sizes[name]
            over = {name: [(*shape[:axis], each, *shape[axis + 1 :]) for each in points]}
    return Call(sweep, {"providers": choice.providers, **choice.feeding, "seconds": choice.settings.seconds}, over)


def _advice(choice: Choice, _: Sizing) -> Call:
    """It starts from DirectML, and has a plug-in among its candidates."""
    own, on_directml = choice.settings, choice if choice.on_device._kind == DIRECTML else choice.set(provider=DIRECTML)
    provider = replace(on_directml.on_device, pin=False, target=None)
    asked = {name: own.outputs.get(name) for name in choice.subject.graph.outputs if own.outputs}
    kept = {name: each for name, each in asked.items() if each != DROPPED} if asked else None
    allow = tuple(each for each in PERMISSIONS if each in own.allow)
    wishes = {"allow": allow, "outputs": kept, "max_length": own.allowed_length} | (
        {"goal": own.goal} if own.goal else {}
    )
    return Call(advise, {"provider": choice.staged(provider), **_with_metric(choice), **wishes})


ANALYSES = {
    PLACEMENT: Analysis("Place", "", _place, whole=True),
    RUN: Analysis("Run", "Compares the outputs with the CPU's, and times both.", _run, rejudged=True, whole=True),
    LAYERS: Analysis(
        "Measure each layer", "Finds where an error starts. The graph can be coloured by it.", _layers, rejudged=True
    ),
    ISOLATION: Analysis(
        "Isolate the fault",
        "Shrinks a failure or a wrong output to the fewest nodes, ready for a bug report.",
        lambda choice, _: Call(isolate, {"provider": choice.provider, **_judging(choice)}),
    ),
    "profile": Analysis(
        "Profile",
        "Splits a call into GPU work, dispatch, copies and CPU nodes. The graph can be coloured by each node's time.",
        lambda choice, _: Call(profile, {"provider": choice.provider, **choice.feeding}),
    ),
    "sweep": Analysis("Sweep", "Times other sizes, to find where the provider overtakes the CPU.", _sweep),
    ADVICE: Analysis("Advise", "Tries the fixes that fit the model, and verifies each.", _advice, whole=True),
}
