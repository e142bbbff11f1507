"""`explore`, apart from the explorer so that importing oxinb loads no widget library."""

from typing import TYPE_CHECKING

from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike
from oxinb.results.result import Result

if TYPE_CHECKING:
    from oxinb.widgets.explorer import Explorer


def explore(
    model: ModelLike | Result = "sample:cnn_opset22",
    *,
    shapes: Shapes | None = None,
    inputs: Given = None,
) -> "Explorer":
    """Placement, latency and error in one widget. `model` may also be a placement or a comparison, or its file.

    `shapes` and `inputs` are as for `compare`, and hold for this first model.
    """
    from oxinb.widgets.explorer import Explorer

    return Explorer(model, shapes, inputs)
