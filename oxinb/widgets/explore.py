"""`explore`, apart from the explorer so that importing oxinb loads no widget library."""

from typing import TYPE_CHECKING

from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike
from oxinb.model.pipeline import Pipeline
from oxinb.results.result import Result

if TYPE_CHECKING:
    from oxinb.widgets.explorer import Explorer


def explore(
    model: ModelLike | Pipeline | Result = "sample:cnn_opset22",
    *,
    shapes: Shapes | None = None,
    inputs: Given = None,
) -> "Explorer":
    """Where it runs, whether it is right, how fast, and what to change, in one widget. It also opens a saved result.

    `shapes` and `inputs` are as for `compare`, and hold for this first model.
    """
    from oxinb.widgets.explorer import Explorer

    return Explorer(model, shapes, inputs)
