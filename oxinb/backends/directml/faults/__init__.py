"""The nodes that DirectML takes and then refuses or gets wrong.

The warnings of `place`, the fixes of `advise`, their tests and docs/faults.md all come from these entries.
"""

from oxinb.backends.directml.faults import arithmetic, attention, declared, layers, moving, products

FAULTS = (*products.FAULTS, *moving.FAULTS, *arithmetic.FAULTS, *layers.FAULTS, *attention.FAULTS, *declared.FAULTS)
