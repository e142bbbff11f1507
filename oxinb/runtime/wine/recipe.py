"""What goes into a set-up. Each step has a fingerprint of its ingredients, so a change redoes only that."""

import hashlib
from pathlib import Path

# Raise this when a step builds something different from the same ingredients, or when an older bridge will not do.
REVISION = 1

DEBIAN_SUITE = "sid"
DEBIAN_PACKAGES = (
    "dash",
    "gcc",
    "libc-bin",
    "libc6-dev",
    "libunwind8",
    "libvkd3d-headers",
    "libvkd3d1",
    "libvulkan-dev",
    "mesa-vulkan-drivers",
)
# Taken without their dependencies, which are for sound, video and windows.
# Wine warns that FreeType is missing, but with FreeType and nothing else of the desktop, wineboot hangs.
WINE_PACKAGES = ("libwine", "libwine-dev", "libz-mingw-w64", "wine-common", "wine64", "wine64-tools")

SANDBOX_PACKAGES = ("bubblewrap>=0.8",)
PYTHON_VERSION = "3.11"
WHEELS = ("onnxruntime-directml==1.24.4", "numpy>=2")

BRIDGE_SOURCE = Path(__file__).with_name("bridge")
BRIDGE_LIBRARIES = ("d3d12", "dxgi")


def fingerprints() -> dict[str, str]:
    """Return each step's fingerprint, by the step's name."""
    debian = (DEBIAN_SUITE, DEBIAN_PACKAGES, WINE_PACKAGES)
    bridge = [(file.name, file.read_bytes()) for file in sorted(BRIDGE_SOURCE.glob("*.[chs]*"))]
    ingredients = {
        "sandbox": SANDBOX_PACKAGES,
        "debian": debian,
        "python": (PYTHON_VERSION, WHEELS),
        "prefix": debian,
        "bridge": (debian, bridge),
    }
    return {
        step: hashlib.sha256(repr((REVISION, parts)).encode()).hexdigest()[:16] for step, parts in ingredients.items()
    }
