"""The runtime's failures, in plain words."""

import re
from collections.abc import Mapping

from oxinb.errors import OxinbError
from oxinb.model.notes import LOWER_THE_OPSET
from oxinb.wording import shorten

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
}
_DEVICE_LOST = re.compile("887A000[567]|887A0020", re.IGNORECASE)
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during initialization: "
    r"|\S+\.(?:cc|cpp|h)(?::\d+ (?:[\w:<>&*]+ )*?\S*::\S+?(?:\(.*?\)(?: const)?)? |\(\d+\)\S*: )"
    r"|\[with .*?\] |\(caller: \w+\) \w+\(\d+\) tid\(\w+\) "
)
_NEWER_OPSET = re.compile(r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)", re.DOTALL)
_UNREGISTERED = re.compile(r"(\S+:\S+)\(-?\d+\) is not a registered function/op")
_NODE_ID = re.compile(r"(?<=['(\":])n\d+(?=['\")])|(?<=Node )n\d+\b")


class RuntimeFailure(OxinbError):
    """The runtime refused to do something. `stage` is "creation" or "run"; `raw` is its own message."""

    def __init__(self, message: str, raw: str = "", stage: str = "run") -> None:
        super().__init__(message)
        self.raw = raw or message
        self.stage = stage


class WorkerLost(OxinbError):
    """The worker crashed, hung or could not be reached. The next call starts a new one."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


def loses_device(raw: str) -> bool:
    """After these a process cannot use the GPU again."""
    return bool(_DEVICE_LOST.search(raw))


def lacks_operator(raw: str) -> bool:
    """The model is sound as far as the runtime read it, but needs a custom-op library."""
    return bool(_UNREGISTERED.search(raw))


def explain(raw: str, node_names: Mapping[str, str] | None = None) -> str:
    """The runtime's message with the user's node names, without source paths, after what its code means."""
    if found := _NEWER_OPSET.search(raw):
        opset, domain, newest = found.groups()
        remedy = LOWER_THE_OPSET if domain == "ai.onnx" else "Export at an older one."
        return f"The runtime is older than the file: it runs {domain} up to opset {newest}, not {opset}. {remedy}"
    if found := _UNREGISTERED.search(raw):
        return (
            f"The runtime does not have the operator '{shorten(found[1], 100)}'. "
            "Name the library that does: oxinb.load(model, custom_ops=PATH)."
        )
    names = node_names or {}
    message = _NODE_ID.sub(lambda found: names.get(found[0]) or found[0], _NOISE.sub("", raw))
    message = shorten(message, 600).rstrip(".") + "."
    meaning = next((words for code, words in _CODES.items() if code in raw.upper()), None)
    return f"{meaning} The runtime said: {message}" if meaning else message
