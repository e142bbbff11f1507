"""The runtime's failures, in plain words."""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TypeVar

from oxinb.errors import OxinbError
from oxinb.remedies import Remedy
from oxinb.wording import shorten

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception during initialization: "
    r"|\S+\.(?:cc|cpp|h)(?::\d+ (?:[\w:<>&*]+ )*?\S*::\S+?(?:\(.*?\)(?: const)?)? |\(\d+\)\S*: )"
    r"|\[with .*?\] |\(caller: \w+\) \w+\(\d+\) tid\(\w+\) "
)
_NEWER_OPSET = re.compile(r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)", re.DOTALL)
_UNREGISTERED = re.compile(r"(\S+:\S+)\(-?\d+\) is not a registered function/op")
_NO_KERNEL = re.compile("Could not find an implementation|Failed to find kernel|Provider type for .* is not set")
_MISPLANNED = "Shape mismatch attempting to re-use buffer"
_NO_MEMORY = re.compile("Failed to allocate memory|bad.alloc|MemoryError|Unable to allocate")
_NOT_THE_MODEL = re.compile(r"\[Errno \d+\]|\[WinError \d+\]|INVALID_PROTOBUF|NO_SUCHFILE|8007000E")
_WRONG_FEED = re.compile("Got invalid dimensions for input|Invalid rank for input|Unexpected input data type")
_NODE_ID = re.compile(r"(?<=['(\":])n\d+(?=['\")])|(?<=Node )n\d+\b")


_Result = TypeVar("_Result")


class Stage(StrEnum):
    """How far the work had come."""

    CREATION = "creation"
    PLACEMENT = "placement"  # the session exists, but the provider took no node
    RUN = "run"


class Ending(StrEnum):
    CRASHED = "crashed"
    TIMED_OUT = "timed out"
    OVER_CEILING = "over the memory ceiling"


class ProviderAbsent(OxinbError):
    """The provider, or the adapter that was asked for, cannot be used here; the message says why."""


class RuntimeFailure(OxinbError):
    """The runtime refused to do something. `raw` is its own message."""

    is_foreseen = False  # the message names a known fault of the model

    def __init__(self, message: str, raw: str = "", stage: Stage = Stage.RUN) -> None:
        super().__init__(message)
        self.raw = raw or message
        self.stage = stage

    @property
    def lacks_operator(self) -> bool:
        """The model is sound as far as the runtime read it, but needs a custom-op library."""
        return bool(_UNREGISTERED.search(self.raw))

    @property
    def lacks_kernel(self) -> bool:
        """No provider has a kernel for some node."""
        return bool(_NO_KERNEL.search(self.raw))

    @property
    def misplans_buffers(self) -> bool:
        """Two tensors share a buffer because the file declares one shape for both, and their sizes differ."""
        return _MISPLANNED in self.raw

    @property
    def nodes(self) -> set[str]:
        """The ids of those that the runtime names."""
        return set(_NODE_ID.findall(self.raw))

    @property
    def may_come_of_inputs(self) -> bool:
        """Whether other sizes or values could cure it."""
        return self.stage is Stage.RUN and not self.misplans_buffers

    @property
    def is_about_model(self) -> bool:
        """Whether the cause is to be looked for in the nodes. Any other failure says its own next step."""
        elsewhere = (_NEWER_OPSET, _UNREGISTERED, _NO_MEMORY, _WRONG_FEED, _NOT_THE_MODEL)
        return not any(each.search(self.raw) for each in elsewhere)


class WorkerLost(OxinbError):
    """The worker crashed, could not be reached, or was stopped at a limit. The next call starts a new one."""

    is_foreseen = False

    def __init__(self, message: str, ending: Ending = Ending.CRASHED, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.ending = ending
        self.exit_code = exit_code
        self.stage: Stage | None = None  # set by the session that was at work


def explain(raw: str, node_names: Mapping[str, str] | None = None, meaning: str = "") -> str:
    """The runtime's message with the user's node names and without source paths, after its `meaning`."""
    if found := _NEWER_OPSET.search(raw):
        opset, domain, newest = found.groups()
        remedy = Remedy.LOWER_THE_OPSET if domain == "ai.onnx" else "Export at an older one."
        return f"The runtime is older than the file: it runs {domain} up to opset {newest}, not {opset}. {remedy}"
    if found := _UNREGISTERED.search(raw):
        return (
            f"The runtime does not have the operator '{shorten(found[1], 100)}'. "
            "Name the library that does: oxinb.load(model, custom_ops=PATH)."
        )
    names = node_names or {}
    message = _NODE_ID.sub(lambda found: names.get(found[0]) or found[0], _NOISE.sub("", raw))
    message = shorten(message, 600).rstrip(".") + "."
    if not meaning and _MISPLANNED in raw:
        meaning = (
            "The file declares one shape for tensors of different sizes, as when a dimension's name is used twice."
        )
    if not meaning and _NO_MEMORY.search(raw):
        meaning = "The model asks for more memory than there is. Try smaller inputs."
    return f"{meaning} The runtime said: {message}" if meaning else message


def describe_error(error: OxinbError | MemoryError) -> str:
    """For a table's cell. A MemoryError has no message."""
    return str(error) or "Out of memory."


def is_over_ceiling(error: BaseException) -> bool:
    """That says nothing lasting about a model: the ceiling can be raised, and follows what is free."""
    return isinstance(error, WorkerLost) and error.ending is Ending.OVER_CEILING


def retried(work: Callable[[], _Result]) -> _Result:
    """A worker can be killed from outside, so a crash counts only when it happens again."""
    try:
        return work()
    except WorkerLost as lost:
        if lost.ending is not Ending.CRASHED:
            raise
    return work()
