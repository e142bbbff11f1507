"""Removes the declarations that give one name to dimensions of different sizes.

ONNX Runtime lets two tensors share a buffer when their declared shapes are equal, and fails when their sizes are not.
"""

from onnx import ModelProto, TensorShapeProto, ValueInfoProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import forget_shapes
from oxinb.graph.values import UNKNOWN

DISTINCT_NAMES = "Delete the declared shapes (value_info), and give dimensions of different sizes their own names."


def with_distinct_names(graph: ModelGraph) -> ModelProto:
    """Return the model without inner shapes, and with new names for the dimensions that may clash.

    An input keeps a name that has one size in `graph.shapes`, and an output one that inference gives it too.
    """
    proto, sizes = graph.edit(), dict[str, int]()
    for value in proto.graph.input:
        for axis, (dim, size) in enumerate(zip(_dims(value), graph.shapes.get(value.name, ()), strict=False)):
            if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
                dim.dim_param = f"{value.name}_{axis}"
    for path, scope in walk.graphs(proto.graph):
        forget_shapes(*scope.value_info, *(scope.output if path != walk.MAIN else ()))
    weightless = graph.derive(proto).without_weights.edit()
    forget_shapes(*weightless.graph.output)
    inferred = graph.derive(weightless).declared
    for value in proto.graph.output:
        found = dict(enumerate(inferred.get(value.name, UNKNOWN).dims or ()))
        for axis, dim in enumerate(_dims(value)):
            if dim.dim_param and dim.dim_param != found.get(axis):
                dim.dim_param = f"{value.name}_{axis}"
    return proto


def _dims(value: ValueInfoProto) -> list[TensorShapeProto.Dimension]:
    return list(value.type.tensor_type.shape.dim)
