"""The sizes and styles of values that are worth trying for a model, the likeliest first."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import ValueType
from oxinb.model.inputs.configured import configured_sizes
from oxinb.model.inputs.generation import STYLES
from oxinb.model.inputs.geometry import Geometry, geometry_of
from oxinb.model.inputs.roles import BATCH, CHANNELS, LENGTH, PAST, SAMPLES, SIDE, axis_role, is_mask, says
from oxinb.model.inputs.sizes import USUAL_SIZES, Axis, Guess, dynamic_axes

_LARGEST_SIDE_STRIDE = 128
# What changes from the usual sizes, in the order of trying. Sequences shorter than 8 are a last resort.
_OTHER_SIZES: tuple[Mapping[str, int], ...] = (
    {SIDE: 256, LENGTH: 16, SAMPLES: 512},
    {SIDE: 384, LENGTH: 128, SAMPLES: 1024},
    {SIDE: 512, LENGTH: 8, SAMPLES: 256},
    {PAST: 8},
    {PAST: 8, LENGTH: 1},
    {SIDE: 640, LENGTH: 512, SAMPLES: 48000},
    {SIDE: 32, LENGTH: 64, SAMPLES: 480},
    {SIDE: 64, LENGTH: 256},
    {SIDE: 128, LENGTH: 77},
    {SIDE: 299, LENGTH: 1024},
    {CHANNELS: 1},
    {BATCH: 2},
    {LENGTH: 4},
    {LENGTH: 1},
)


def first_guess(graph: ModelGraph) -> Guess:
    return next(guesses(graph))


def guesses(graph: ModelGraph) -> Iterator[Guess]:
    """Some may come to the same inputs. None needs a run."""
    dynamic = dynamic_axes(graph.inputs)
    geometries = {
        name: geometry_of(graph, name, len(graph.inputs[name].dims or ()))
        if graph.inputs[name].name.startswith(("float", "uint8")) and not is_mask(name) and not _only_batch(graph, name)
        else Geometry()
        for name in {name for name, _ in dynamic}
    }
    roles = {at: _role(at, graph.inputs[at[0]], geometries[at[0]]) for at in dynamic}
    # An encoder's cache is as long as its mask, and never empty.
    masked = {dim for (name, _), dim in dynamic.items() if dim and is_mask(name) and says(name, "encoder")}
    roles |= {at: LENGTH for at, dim in dynamic.items() if dim in masked and roles[at] == PAST}
    configured = configured_sizes(graph, roles)

    def sized(changes: Mapping[str, int], *, fitted: bool = False) -> Guess:
        by_role = {**USUAL_SIZES, **changes}
        sizes = {at: _size(at[1], role, by_role[role], geometries[at[0]], fitted=fitted) for at, role in roles.items()}
        sizes |= {
            at: size for at, size in configured.items() if roles[at] != SIDE or (fitted and not geometries[at[0]].table)
        }
        # Axes of one name share a size, so what weights demand of one holds for all.
        demanded = {dim: sizes[at] for at, dim in dynamic.items() if dim and at[1] in geometries[at[0]].exact}
        return Guess(roles, {at: demanded.get(dynamic[at] or "", size) for at, size in sizes.items()})

    first = sized({}, fitted=True)
    yield first
    yield from (replace(first, style=style) for style in range(1, STYLES))
    yield from map(sized, ({}, *_OTHER_SIZES))


def _only_batch(graph: ModelGraph, name: str) -> bool:
    """Then the graph need not be read."""
    dims = graph.inputs[name].dims or ()
    return len(dims) > 1 and all(isinstance(dim, int) for dim in dims[1:])


def _role(at: Axis, declared: ValueType, geometry: Geometry) -> str:
    name, axis = at
    role, rank = axis_role(declared, axis, name), len(declared.dims or ())
    if axis in geometry.exact:
        return CHANNELS
    if role == CHANNELS and geometry.channels is not None:
        return SIDE if rank > 3 else LENGTH
    return SAMPLES if role == LENGTH and geometry.waveform and axis == rank - 1 else role


def _size(axis: int, role: str, usual: int, geometry: Geometry, *, fitted: bool) -> int:
    """`fitted` sizes follow the graph's strides and position table, which may have been misread."""
    if axis in geometry.exact:
        return geometry.exact[axis]
    if fitted and geometry.table and role in (SIDE, LENGTH):
        rows, stride = geometry.table
        return stride * (math.isqrt(rows) if role == SIDE else rows)
    if role == SIDE and fitted:
        stride = min(geometry.stride, _LARGEST_SIDE_STRIDE)
        return math.ceil(usual / stride) * stride
    return max(usual, 8 * geometry.stride) if role == LENGTH and fitted else usual
