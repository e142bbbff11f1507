"""The error codes of Direct3D and DirectML."""

import re

_CODES = {
    "80070057": "DirectML refused an operator's arguments, such as a rank, shape or attribute (80070057).",
    "8007000E": "DirectML ran out of memory (8007000E). Try smaller inputs or float16, or close other programs.",
    "887A0002": "Windows has no such adapter (887A0002). oxinb.devices() lists those that it has.",
    "887A0004": "The adapter or its driver lacks a feature that DirectML needs (887A0004). Update the driver.",
    "887A0005": "The GPU was removed or its driver was reset (887A0005). Update the driver, or try smaller inputs.",
    "887A0006": (
        "The GPU hung, and Windows reset it (887A0006): one piece of work took longer than the driver allows, "
        "about two seconds. Try smaller inputs, or turn graph fusion off."
    ),
    "887A0007": "The GPU was reset after a command that it could not carry out (887A0007). Update the driver.",
    "887A0020": (
        "The GPU's driver met an error of its own (887A0020). Update it, or try "
        "Provider('directml', options={'disable_metacommands': True})."
    ),
}


_DEVICE_LOST = re.compile("887A000[567]|887A0020", re.IGNORECASE)
# The runtime's own checks: of a feed, of a model's opset and shapes, and of where to put its copies.
_NOT_DIRECTML = re.compile(
    "Got invalid dimensions for input|Invalid rank for input|Unexpected input data type"
    r"|ValidateOpsetForDomain|\[ShapeInferenceError\]|transformer_memcpy\.cc"
)


def meaning(raw: str) -> str:
    """Explain the runtime's error in plain words. Empty for one that is not known."""
    if "cannot use the graph capture feature" in raw:
        return "Fusion at run time takes no model with control flow, or with CPU nodes that do real work."
    return next((words for code, words in _CODES.items() if code in raw.upper()), "")


def taints_process(raw: str) -> bool:
    """Whether the worker must be restarted: after a refusal, the next model in it can crash or go wrong."""
    return bool(_DEVICE_LOST.search(raw)) or ("[ONNXRuntimeError]" in raw and not _NOT_DIRECTML.search(raw))
