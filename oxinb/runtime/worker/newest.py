"""Keeps the newest DirectML session of each adapter alive.

The sessions of one adapter share a command recorder, which takes its memory from whichever was created last. Once
that one is gone, running an older one crashes the process.
"""

from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

DIRECTML = "DmlExecutionProvider"

_sessions: dict[str, Any] = {}  # by adapter; empty while the newest is not known to be alive
_tiny: dict[str, Any] = {}  # by adapter: a tiny session. It takes nothing from the recorder, so it can always run
_COMMAND_LISTS = 3


def _adapter(setup: dict[str, Any]) -> str:
    return str(setup["provider_options"].get("device_id")) if setup["provider"] == DIRECTML else ""


def expect_another(setup: dict[str, Any]) -> None:
    _sessions.pop(_adapter(setup), None)


def created(setup: dict[str, Any], session: Any) -> None:
    if adapter := _adapter(setup):
        _sessions[adapter] = session


def released(setup: dict[str, Any], session: Any) -> None:
    if _sessions.get(_adapter(setup)) is session:
        expect_another(setup)


def ensure_alive(setup: dict[str, Any]) -> None:
    """Call before a session runs. If need be, a tiny session becomes the newest."""
    if _adapter(setup) and _adapter(setup) not in _sessions:
        providers = [(DIRECTML, setup["provider_options"])]
        created(setup, ort.InferenceSession(get_example("sigmoid.onnx"), providers=providers, enable_fallback=False))


def settle(setup: dict[str, Any]) -> str:
    """Have the adapter's device exist, and hold nothing of earlier calls. Returns its id; "" for other providers.

    A command list keeps its memory until it is used again, so a tiny session goes through them all.
    """
    if adapter := _adapter(setup):
        if adapter not in _tiny:
            expect_another(setup)
            ensure_alive(setup)
            _tiny[adapter] = _sessions[adapter]
        for _ in range(_COMMAND_LISTS):
            _tiny[adapter].run(None, {"x": np.zeros((3, 4, 5), np.float32)})
    return adapter
