"""How much of an unfused call on DirectML the parts of a profile account for."""

import oxinb
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS


def measure() -> dict[str, str]:
    figures = {}
    for name in ("ocr_classifier", "magika", "silero", "minilm", "yolov8_detector"):
        about = PUBLIC_MODELS.get(name)
        fed = (about.inputs, about.shapes) if about else (None, None)
        run = oxinb.profile((about or MORE_MODELS[name]).fetch(), "directml", *fed, runs=3)
        figures["on"] = str(run.provenance)
        figures[name] = f"{run.parts['share'].sum():.0%} of {run.unfused_ms:.3g} ms"
    return figures
