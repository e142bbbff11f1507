"""The session options of a version that advice made: those that it was verified with, and the user's changes."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oxinb.advice.candidate import Candidate
from oxinb.model.model import Model
from oxinb.model.pipeline import Pipeline
from oxinb.runtime.providers import CPU, DIRECTML, Provider
from oxinb.widgets.settings import Settings

OPTIONS = ("fusion", "optimization", "options", "config")


def first_on_device(model: Model | Pipeline) -> Provider | None:
    """The provider that advice gave the model, or the first of its stages that is not on the CPU."""
    return next((each for each in _providers(model).values() if each._kind != CPU), None)


def verified_settings(model: Model | Pipeline) -> dict[str, Any]:
    """How the controls stand for a fix. Empty for any other model."""
    providers, first = _providers(model), first_on_device(model)
    if not providers:
        return {}
    return {name: getattr(first, name) for name in OPTIONS if first} | {
        "max_length": max((each.max_length for each in providers.values() if each.max_length), default=None),
        "on_cpu": frozenset(name for name, each in providers.items() if name and each._kind == CPU),
    }


def changed_options(model: Model | Pipeline, settings: Settings) -> dict[str, Any]:
    """The controls that the user has moved since the fix was applied."""
    verified = verified_settings(model).items()
    return {name: now for name, then in verified if name != "max_length" and (now := getattr(settings, name)) != then}


def stage_options(model: Model | Pipeline, stage: str, settings: Settings) -> dict[str, Any]:
    """A stage keeps its own options, but for those whose control has been moved. "" is a single model."""
    own, changed = _providers(model).get(stage), changed_options(model, settings)
    if not own or own._kind != DIRECTML:
        return {}
    return {name: changed.get(name, getattr(own, name)) for name in OPTIONS}


def with_settings(model: Candidate | Pipeline, settings: Settings) -> Candidate | Pipeline:
    """A copy of the fix whose code has the options that are on show."""
    if isinstance(model, Candidate):
        return _on(model, replace(model.provider, threads=settings.threads, **stage_options(model, "", settings)))
    other, providers = copy.copy(model), {}
    for name, own in _providers(model).items():
        if name in settings.on_cpu:
            providers[name] = own if own._kind == CPU else Provider(CPU, max_length=own.max_length)
        elif own._kind == CPU:
            options = {each: getattr(settings, each) for each in OPTIONS}
            providers[name] = Provider(DIRECTML, threads=settings.threads, max_length=own.max_length, **options)
        else:
            providers[name] = replace(own, threads=settings.threads, **stage_options(model, name, settings))
    other.stages = model.stages | {name: _on(model.stages[name], each) for name, each in providers.items()}
    other.provider = model.provider | providers
    return other


def _providers(model: Model | Pipeline) -> Mapping[str, Provider]:
    stages = model.stages if isinstance(model, Pipeline) else {"": model}
    return {name: each.provider for name, each in stages.items() if isinstance(each, Candidate)}


def _on(model: Model, provider: Provider) -> Candidate:
    assert isinstance(model, Candidate)
    other = model._copy()
    other.provider = provider
    return other
