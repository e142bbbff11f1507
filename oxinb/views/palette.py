"""One colour per device everywhere. They are Okabe and Ito's, which colour-blind readers can tell apart."""

DEVICE_COLOURS = {"directml": "#0072B2", "cpu": "#E69F00", "removed": "#999999"}
OTHER_DEVICE = "#CC79A7"
FAILED = "#D55E00"
MUTED = "#808080"
HARMLESS = "#B8CCD9"


def device_colour(device: str | None) -> str:
    return DEVICE_COLOURS.get(device or "", OTHER_DEVICE)


CATEGORY_COLOURS = ("#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#F0E442", "#882255", "#999933", "#7F6BD8")
RISING_COLOURS = ("#FDE0A0", "#FDB863", "#F4833B", "#DE4A2B", "#B3123B")
