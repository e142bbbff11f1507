"""A run's outputs as a person takes them in: the texts to read, and the sounds to hear."""

import base64
from dataclasses import dataclass, replace
from functools import lru_cache
from os.path import commonprefix

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.texts import first_difference
from oxinb.views.sounds import _wavs, sounds_at


@dataclass(frozen=True)
class Written:
    """A provider's text, in two parts: up to where the texts part, which is at `step`, and from there."""

    provider: str
    same: str
    other: str
    step: int | None


def texts_of(run: Comparison) -> list[Written]:
    if not run._texts:
        return []
    reference = run._texts[0]
    steps = {each: first_difference(reference, each) for each in run._texts}
    agreed = {each: len(commonprefix([reference.text, each.text])) for each in steps if steps[each] is not None}  # noqa: RUF071
    agreed[reference] = min(agreed.values(), default=len(reference.text))
    cuts = {each: agreed.get(each, len(each.text)) for each in steps}
    return [Written(each.provider, each.text[:cut], each.text[cut:], steps[each]) for each, cut in cuts.items()]


def needs_rate(run: Comparison) -> bool:
    """True if an output is sound, and nothing says how fast to play it."""
    sounds = sounds_at(run, None)
    return bool(sounds and sounds.is_certain and not sounds.rate)


@lru_cache(64)
def with_rate(run: Comparison, rate: int | None) -> Comparison:
    """For its players, its chart and the report alike. `rate` counts only where the model gives none."""
    if not (rate and run._sounds and needs_rate(run)):
        return run
    return replace(run, _sounds=replace(run._sounds, rate=rate, rate_source="you"))


@lru_cache(8)
def sounds_of(run: Comparison) -> dict[str, str]:
    """Each provider's WAV file in base64."""
    if not ((sounds := sounds_at(run, None)) and sounds.rate):
        return {}
    return {label: base64.b64encode(data).decode() for label, data in _wavs(run, None).items()}
