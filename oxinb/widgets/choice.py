"""A version of a model with its settings, as the arguments that they stand for."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.stages import workloads_of
from oxinb.execution.workload import known_guess, working_guess
from oxinb.graph.values import UNKNOWN, Shape, ValueType
from oxinb.model.inputs.formats import Format, formats_in
from oxinb.model.inputs.given import first_set
from oxinb.model.inputs.media import is_media
from oxinb.model.inputs.pictures import Pictures
from oxinb.model.inputs.request import InputRequest, shapes_of
from oxinb.model.inputs.roles import PAST, axis_role
from oxinb.model.inputs.sizes import Axis, Shapes, dimension_labels, parse_shapes
from oxinb.model.inputs.state import state_of
from oxinb.model.inputs.unnamed import is_prompt, prompt_input
from oxinb.model.pipeline import Pipeline
from oxinb.paths import user_path
from oxinb.rows import grouped
from oxinb.runtime.providers import CPU, DIRECTML, Provider
from oxinb.widgets.calls import Named
from oxinb.widgets.fix_options import stage_options
from oxinb.widgets.settings import Settings, read_size
from oxinb.widgets.subject import Subject, stamp
from oxinb.widgets.versions import Version
from oxinb.wording import shorten


@dataclass(frozen=True)
class Sizing:
    """The sizes that a run is fed. `told` is what `place`, which runs nothing, needs to come to them.

    `own` are the inputs whose values are the user's, and `fixed` those of them whose sizes are thereby settled.
    """

    sizes: Mapping[str, Shape]
    told: Shapes
    own: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Choice:
    version: Version
    settings: Settings

    def __post_init__(self) -> None:
        self.inputs  # noqa: B018 - with the files as they are now

    @property
    def subject(self) -> Subject:
        return self.version.subject

    @property
    def provider(self) -> Provider:
        own = self.settings
        if own.provider == CPU:
            return Provider(
                CPU, pin=own.pin, optimization=own.optimization, threads=own.threads, max_length=own.max_length
            )
        return replace(self.on_device, threads=own.threads, max_length=own.max_length)

    @property
    def on_device(self) -> Provider:
        """The CPU takes every node, so with it the graph and the advice are still about DirectML."""
        own = self.settings
        name, target = (DIRECTML, "") if own.provider == CPU else (own.provider, own.target)
        same = {each: getattr(own, each) for each in ("fusion", "pin", "optimization", "options", "config")}
        if Provider(name)._kind != DIRECTML:  # fusion and targets are DirectML's
            return Provider(name, pin=own.pin, optimization=own.optimization)
        return Provider(name, target=target or None, **same)

    def staged(self, provider: Provider) -> Provider | dict[str, Provider]:
        """By stage, if they are not all to run alike."""
        if provider._kind == CPU:
            return provider
        stages = {}
        for name in self.subject.stages:
            own = stage_options(self.subject.model, name, self.settings) if provider._kind == DIRECTML else {}
            stages[name] = Provider(CPU) if name in self.settings.on_cpu else replace(provider, **own)
        return stages if any(each != provider for each in stages.values()) else provider

    @property
    def providers(self) -> list[Any]:
        """The plain CPU is the reference of every run."""
        return [Provider(CPU), *[self.staged(self.provider)] * (self.provider != Provider(CPU))]

    @cached_property
    def inputs(self) -> Named | None:
        own = self.settings
        if own.prompt and (into := prompt_input(self.subject.graph)):
            said: Any = [{"role": "user", "content": own.prompt}] if own.chat else own.prompt
            said = said if is_prompt(said) else {into: said}  # it looks like a path
            return Named(
                said, repr(said), f"{'the message' if own.chat else 'the prompt'} '{shorten(own.prompt, 40)}'", ()
            )
        if not own.inputs:
            return own.given
        value: Any = own.inputs
        code, words = repr(value), f"'{shorten(own.inputs, 40)}'"
        scaling: dict[str, Any] = {
            name: list(each) if each[1:] else each[0] for name in ("mean", "std") if (each := getattr(own, name))
        }
        if self.has_pictures and (scaling := scaling | ({"order": own.order} if own.order != "rgb" else {})):
            value, listed = Pictures(value, **scaling), ", ".join(f"{key}={each!r}" for key, each in scaling.items())
            code, words = f"oxinb.Pictures({code}, {listed})", f"{words} ({listed.replace('=', ' ')})"
        declared = self.subject.graph.inputs
        name = own.into or (next(iter(declared)) if len(declared) == 1 else "")
        if name and "string" in declared.get(name, UNKNOWN).name and not own.inputs.endswith((".npz", ".npy")):
            value = {name: np.full([1] * len(declared[name].dims or ()), own.inputs).tolist()}
            code = repr(value)
        elif own.into:
            value, code = {own.into: value}, f"{{{own.into!r}: {code}}}"
        return Named(value, code, words, stamp([user_path(own.inputs)]))

    @property
    def takes_prompt(self) -> bool:
        return bool(prompt_input(self.subject.graph))

    @property
    def has_cache(self) -> bool:
        state = state_of(self.subject.graph)
        return bool(state.tokens and state.carry)

    @property
    def has_pictures(self) -> bool:
        path = user_path(self.settings.inputs or "none")
        return is_media(path) and Format.PICTURE in formats_in(path)

    @property
    def feeding(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "shapes": self.settings.shapes}

    @property
    def feeding_key(self) -> Hashable:
        return self.subject.content, self.inputs, repr(self.settings.shapes)

    def sizing(self) -> Sizing:
        """Finds sizes that work, which may take runs on the CPU."""
        model, graph, shapes = self.subject.model, self.subject.graph, self.settings.shapes
        given = self.inputs.value if self.inputs else None
        if isinstance(model, Pipeline):
            first = workloads_of(model, given, shapes).whole.first
            own = frozenset(row.name for row in first.rows if row.is_given)
            return Sizing(first.shapes, first.shapes, own, own)
        request = InputRequest(graph, values := first_set(graph, given, shapes), shapes)
        if request.sizes().chosen:
            with suppress(OxinbError):  # a model that cannot be fed can still be placed
                working_guess(request)
        sizes = request.sizes(known_guess(request)).shapes
        told = {**shapes, **shapes_of(values)} if request.sizes().shapes == sizes else sizes
        resized = (name for name, how in values.how.items() if how and "float" in graph.inputs[name].name)
        return Sizing(sizes, told, frozenset(values), frozenset(values).difference(resized))

    def dimensions(self, sizing: Sizing | None) -> dict[str, Axis]:
        """The first axis of each dimension that can be given a size, by its label."""
        labels = dimension_labels(self._free_inputs(sizing))
        return {label: axes[0] for label, axes in grouped(labels, labels.__getitem__).items()}

    def unranked(self, sizing: Sizing | None) -> list[str]:
        """The inputs whose box takes a whole shape, because the file declares none."""
        return [name for name, each in self._free_inputs(sizing).items() if each.dims is None and each.kind == "tensor"]

    def resized(self, label: str, text: str, sizing: Sizing | None) -> "Choice":
        """An empty text leaves the dimension to oxinb again."""
        inputs, shapes = self._free_inputs(sizing), dict[str, Any](self.settings.shapes)
        if label in self.unranked(sizing):
            shapes[label] = tuple(read_size(label, 1, each) for each in re.findall(r"[^\s,x()\[\]]+", text))
            return self.set(shapes={name: each for name, each in shapes.items() if name != label or text.strip()})
        name, axis = self.dimensions(sizing)[label]
        dim = (inputs[name].dims or ())[axis]
        same = [at for at, each in dimension_labels(inputs).items() if each == label]
        usual = InputRequest(self.subject.graph, {}, {}).sizes().shapes[name]
        least = int(axis_role(inputs[name], axis, name) != PAST)
        size = read_size(label, least, text) if text.strip() else usual[axis]
        if isinstance(dim, str):
            shapes = shapes | {dim: size} if text.strip() else {key: each for key, each in shapes.items() if key != dim}
        elif name not in shapes and text.strip():
            shapes[name] = sizing.sizes[name] if sizing else usual
        for other, at in same:  # a whole shape overrides a named dimension, so each must take the new size too
            if hasattr(shapes.get(other), "__len__"):
                shapes[other] = (*shapes[other][:at], size, *shapes[other][at + 1 :])
        if not text.strip() and shapes.get(name) == usual:
            del shapes[name]
        return self.set(shapes=shapes)

    def fitted(self) -> "Choice":
        """Without the settings that were for another form of the model, and that this one cannot take."""
        own, graph, shapes = self.settings, self.subject.graph, {}
        for name, value in own.shapes.items():
            with suppress(OxinbError):
                parse_shapes(graph.inputs, {name: value})
                shapes[name] = value
        outputs = {name: each for name, each in own.outputs.items() if name in graph.outputs}
        return self.set(shapes=shapes, into=own.into if own.into in graph.inputs else "", outputs=outputs)

    def of_stage(self, name: str) -> Settings:
        """The stage is fed what it gets in the pipeline."""
        assert isinstance(self.subject.model, Pipeline)
        workloads = workloads_of(self.subject.model, self.inputs.value if self.inputs else None, self.settings.shapes)
        given = Named(
            workloads.stages[name].first.feeds, "inputs", "those that it gets in the pipeline", self.feeding_key
        )
        own = replace(self.settings, **stage_options(self.subject.model, name, self.settings))
        return replace(own, given=given, inputs="", into="", prompt="", shapes={}, on_cpu=frozenset(), steps=None)

    def set(self, **settings: Any) -> "Choice":
        return replace(self, settings=replace(self.settings, **settings))

    def _free_inputs(self, sizing: Sizing | None) -> dict[str, ValueType]:
        return {name: each for name, each in self.subject.graph.inputs.items() if not (sizing and name in sizing.fixed)}
