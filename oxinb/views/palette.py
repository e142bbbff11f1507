"""One colour per device everywhere. They are Okabe and Ito's, which colour-blind readers can tell apart."""

DEVICE_COLOURS = {"directml": "#0072B2", "cpu": "#E69F00", "removed": "#999999"}
OTHER_DEVICE = "#CC79A7"
FAILED = "#D55E00"
MUTED = "#808080"


def device_colour(device: str) -> str:
    return DEVICE_COLOURS.get(device, OTHER_DEVICE)
