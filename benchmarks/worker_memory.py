"""Do fifty comparisons in one process leave the worker's memory flat?"""

import psutil

import oxinb
from oxinb.runtime.host import directml_host
from scripts.public_models import PUBLIC_MODELS


def measure() -> dict[str, float]:
    about = PUBLIC_MODELS["ocr_classifier"]
    model = oxinb.load(about.fetch())
    megabytes = []
    for _ in range(50):
        oxinb.compare(model, shapes=about.shapes, seconds=0, fallback=False)
        worker = psutil.Process(directml_host().pid)
        megabytes.append(sum(each.memory_info().rss for each in (worker, *worker.children(recursive=True))) / 1e6)
    return {
        "MB after 5": megabytes[4],
        "MB after 25": megabytes[24],
        "MB after 50": megabytes[-1],
        "ratio, 50 to 5": megabytes[-1] / megabytes[4],
    }
