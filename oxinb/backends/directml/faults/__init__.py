"""The nodes that DirectML takes and then refuses or gets wrong.

The warnings of `place`, the fixes of `advise`, their tests and docs/faults.md all come from these entries.
"""

from oxinb.backends.directml.faults import arithmetic, attention, declared, fused, layers, moving, products, windows

FAULTS = tuple(
    each for kind in (products, moving, arithmetic, windows, layers, attention, fused, declared) for each in kind.FAULTS
)
