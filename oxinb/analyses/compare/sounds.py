"""The output that is sound, and its sample rate."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.experiment import ProviderRun
from oxinb.execution.judging.spectrum import as_waves
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.roles import says
from oxinb.model.inputs.special_values import RATE
from oxinb.model.io import companions

HIGHEST_RATE = 10**6
_SOUND = r"audio|wav|sound|speech|pcm"
_SHORTEST_UNNAMED = 1024  # samples. Embeddings and class scores are mostly shorter


@dataclass(frozen=True)
class Sounds:
    """The first clip of an output on the first inputs, as [channels, samples] by provider, the reference first."""

    output: str
    waves: dict[str, Array]
    rate: int | None
    rate_source: str

    @property
    def is_certain(self) -> bool:
        """Whether more than its shape says that it is sound."""
        return bool(self.rate) or says(self.output, _SOUND)


def sounds_of(runs: list[ProviderRun], feeds: Feeds) -> Sounds | None:
    """From the providers that ran as asked. Of several outputs, one named as sound goes first, then the longest."""
    outputs = {run.label: run.outputs for run in runs if run.outputs and not run.cause}
    first = next(iter(outputs.values()), {})
    lengths = {name: found.shape[-1] for name in first if (found := as_waves(name, first[name])) is not None}
    likely = [name for name in lengths if says(name, _SOUND) or lengths[name] >= _SHORTEST_UNNAMED]
    if not likely:
        return None
    name = max(likely, key=lambda name: (says(name, _SOUND), lengths[name]))
    clips = {label: as_waves(name, values.get(name)) for label, values in outputs.items()}
    stated = (
        (rate, source)
        for source, settings in _settings(runs[0].graph, {**feeds, **first})
        if (rate := _rate_in(settings))
    )
    waves = {label: clip[0].copy() for label, clip in clips.items() if clip is not None}
    return Sounds(name, waves, *next(stated, (None, "")))


def _settings(graph: ModelGraph, values: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the places that may state the rate, the nearest to the model first."""
    yield "the model's inputs and outputs", values
    yield "the model's metadata", {entry.key: entry.value for entry in graph.proto.metadata_props}
    own_file = graph.origin.replace("\\", "/").rpartition("/")[2]
    for name in (f"{own_file}.json", "config.json", "preprocessor_config.json", "processor_config.json"):
        with suppress(OxinbError):  # a damaged file must not cost the comparison: the rate is then asked for
            yield name, companions.settings(graph, name)


def _rate_in(settings: Mapping[str, Any]) -> int | None:
    """The rate that they state, at any depth. None if they state several, and none of them as the output's."""
    rates = dict(_stated_rates(settings, ""))
    found = {rate for key, rate in rates.items() if says(key, r"(^|[._])out")} or set(rates.values())
    return found.pop() if len(found) == 1 else None


def _stated_rates(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, int]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _stated_rates(value, f"{prefix}{key}.")
        elif says(key, RATE) and not says(key, r"(up|down|sub)_?sampl|^in(put)?_"):
            with suppress(ValueError, TypeError):
                if 1000 <= (rate := float(np.asarray(value).item())) <= HIGHEST_RATE:
                    yield prefix + key, round(rate)
