"""The nodes that DirectML takes and then refuses or gets wrong.

The warnings of `place`, the fixes of `advise`, their tests and docs/reference/faults.md all come from these entries.
"""

from oxinb.backends.directml.faults import (
    arithmetic,
    attention,
    data_movement,
    fused,
    layers,
    loading,
    products,
    windows,
)

_GROUPS = (products, data_movement, arithmetic, windows, layers, attention, fused, loading)
FAULTS = tuple(fault for group in _GROUPS for fault in group.FAULTS)
