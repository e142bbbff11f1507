"""The outputs that are pictures."""

from dataclasses import dataclass

import numpy as np

from oxinb.execution.experiment import ProviderRun
from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.roles import says

_SHORTEST_SIDE, _LONGEST_ASPECT = 16, 16


@dataclass(frozen=True)
class PicturePair:
    """The first picture of an output on the first inputs, as height, width and channels."""

    output: str
    provider: str
    reference: Array
    actual: Array


def picture_pairs(reference: ProviderRun, others: list[ProviderRun]) -> tuple[PicturePair, ...]:
    """For each provider that ran as asked, its first output that is one."""
    wanted = {name: as_picture(name, value) for name, value in (reference.outputs or {}).items()}
    name, picture = next(((name, each) for name, each in wanted.items() if each is not None), ("", None))
    got = {run.label: as_picture(name, run.outputs.get(name)) for run in others if run.outputs and not run.cause}
    return tuple(
        PicturePair(name, label, picture, each)
        for label, each in got.items()
        if picture is not None and each is not None and each.shape == picture.shape
    )


def as_picture(name: str, value: object) -> Array | None:
    if not isinstance(value, np.ndarray) or not (is_float(value.dtype) or value.dtype == np.uint8):
        return None
    if says(name, "present|attention|hidden|logit|state|embed") or not value.size:
        return None
    if value.ndim != 4 and not (value.ndim == 3 and (3 in value.shape[::2] or says(name, "depth|mask|im|map|alpha"))):
        return None
    one = value[0] if value.ndim == 4 else value
    one = np.moveaxis(one, 0, -1) if one.shape[0] in (1, 3, 4) else one
    short, long = sorted(one.shape[:2])
    return one if one.shape[-1] in (1, 3, 4) and _SHORTEST_SIDE <= short >= long / _LONGEST_ASPECT else None
