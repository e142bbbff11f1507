"""An output that is sound, to listen to: as WAV files, or as players in the notebook."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from IPython.display import HTML

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.sounds import HIGHEST_RATE, Sounds
from oxinb.arguments import whole_number
from oxinb.errors import OxinbError
from oxinb.folders import whole_folder
from oxinb.views.html import templates


def sounds_at(run: Comparison, rate: int | None) -> Sounds | None:
    """The run's sounds, at the user's `rate` if there is one. A pipeline's rate is that of its last stage."""
    if (sounds := run._sounds) is None:
        return None
    if rate is not None:
        return replace(sounds, rate=whole_number("rate", rate, HIGHEST_RATE), rate_source="rate=")
    last = [*run.stages.values()][-1]._sounds if run.stages else None
    return replace(sounds, rate=last.rate, rate_source=last.rate_source) if last and not sounds.rate else sounds


def why_no_sounds(run: Comparison) -> str:
    return "A saved run holds no sound." if run.provenance.recorded else "No output of this run is sound."


def save_sounds(run: Comparison, folder: Path, rate: int | None) -> list[Path]:
    files: dict[str, bytes] = {}
    for label, data in _wavs(run, rate).items():
        stem = re.sub(r"[^\w@.-]+", "_", label.lower()).strip("._")[:80] or "sound"
        while f"{stem}.wav" in files:
            stem += "_"
        files[f"{stem}.wav"] = data
    with whole_folder(folder, lambda _: False) as new:
        for name, data in files.items():
            (new / name).write_bytes(data)
    return [folder / name for name in files]


def players(run: Comparison, rate: int | None) -> HTML:
    encoded = {label: base64.b64encode(data).decode() for label, data in _wavs(run, rate).items()}
    return HTML(templates.get_template("sounds.html").render(sounds=encoded, footer=run._origin()))  # type: ignore[no-untyped-call]


def _wavs(run: Comparison, rate: int | None) -> dict[str, bytes]:
    """A 16-bit WAV for each provider. All share one scale, so that a wrong gain is heard; NaN is silence."""
    if (sounds := sounds_at(run, rate)) is None:
        raise OxinbError(why_no_sounds(run))
    if not sounds.rate:
        raise OxinbError(
            f"Neither the model nor the files beside it give one sample rate for '{sounds.output}'. "
            "Pass the rate that its documentation gives, such as rate=24000."
        )
    waves = {label: np.nan_to_num(wave, posinf=0, neginf=0) for label, wave in sounds.waves.items()}
    full_scale = max(float(np.abs(next(iter(waves.values()))).max()), 1)
    files = {}
    for label, wave in waves.items():
        soundfile.write(file := io.BytesIO(), np.clip(wave.T / full_scale, -1, 1), sounds.rate, "PCM_16", format="WAV")
        files[label] = file.getvalue()
    return files
