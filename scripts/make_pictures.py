"""Makes the README's pictures with the product itself."""

from pathlib import Path

import oxinb
from scripts.public_models import PUBLIC_MODELS

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"


def main() -> None:
    from matplotlib import pyplot

    about = PUBLIC_MODELS["magika"]
    model = oxinb.load(about.fetch())
    model.name = "magika"
    run = oxinb.compare(model, shapes=about.shapes, seconds=2, fallback=False)
    assert run.placement
    figure, axes = pyplot.subplot_mosaic(
        [["where", "speed"], ["where", "error"]], figsize=(14, 6.5), layout="constrained"
    )
    run.placement.plot_operators(axes["where"])
    run.plot_latency(axes["speed"])
    run.plot_error(axes["error"])
    PICTURES.mkdir(exist_ok=True)
    figure.savefig(PICTURES / "tour.png", dpi=90)


if __name__ == "__main__":
    main()
