"""How to draw a model of each operator. The CPU throws out a draw that is not valid, so they need not all be."""

from oxinb.analyses.hunt.families import attention, elementwise, layers, moving, quantised

FAMILIES = {
    key: draw
    for module in (elementwise, moving, layers, quantised, attention)
    for keys, draw in module.FAMILIES.items()
    for key in keys.replace("ms.", "com.microsoft.").split()
}
