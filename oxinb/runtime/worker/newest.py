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
_started: set[str] = set()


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


def start_device(setup: dict[str, Any]) -> str:
    """Run a tiny session on the adapter, once: its device then lasts. Returns its id, or "" for other providers."""
    if (adapter := _adapter(setup)) and adapter not in _started:
        ensure_alive(setup)
        _sessions[adapter].run(None, {"x": np.zeros((3, 4, 5), np.float32)})
        _started.add(adapter)
    return adapter
