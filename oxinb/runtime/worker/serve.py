"""The worker's main loop."""

import ctypes
import faulthandler
import locale
import os
import queue
import re
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

from . import wire
from .store import NoRoom, Store

_GRACE_SECONDS, _LONGEST_SECONDS = 5, 30 * 86400
_OWN_PATH = re.compile(r"Load model from .*?model\.onnx failed:")  # in the store, which means nothing to the user


def message_of(error: BaseException) -> str:
    """On a non-English Windows the runtime's message is not UTF-8, and raising it raises this in its place.

    It is in the system's code page, whatever PYTHONUTF8 says.
    """
    message = str(error)
    if isinstance(error, UnicodeDecodeError):
        message = bytes(error.object).decode(locale.getencoding(), errors="replace")
    return _OWN_PATH.sub("", message) or type(error).__name__


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the channel off the standard streams, so that nothing the runtime prints can reach it."""
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(requests, os.O_BINARY)
        msvcrt.setmode(replies, os.O_BINARY)
    return os.fdopen(requests, "rb"), os.fdopen(replies, "wb")


def _listen(requests: IO[bytes], inbox: "queue.SimpleQueue[Any]", store: Store) -> None:
    """Reads in a thread of its own, so that the worker ends with its notebook even in the middle of a run."""
    try:
        while True:
            inbox.put(wire.receive(requests))
    finally:
        store.discard()
        os._exit(0)


def _answer(operations: dict[str, Callable[..., Any]], request: dict[str, Any]) -> dict[str, Any]:
    # The last resort on another machine, after a lost link: this timer needs no interpreter lock.
    faulthandler.dump_traceback_later(min(request["time_limit"], _LONGEST_SECONDS) + _GRACE_SECONDS, exit=True)
    try:
        operations["release"](request["release"])
        return {"result": operations[request["operation"]](**request["arguments"])}
    except Exception as error:
        return {"failure": message_of(error), "no_room": isinstance(error, NoRoom)}
    finally:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    requests, replies = _private_streams()
    from . import clock, graphs, machine, memory_guard, meter, plugins, profiles, sessions, vulkan

    if sys.platform == "win32":
        machine.stop_throttling(ctypes.WinDLL("kernel32"))
    store = Store()
    live = sessions.Sessions(store)
    operations: dict[str, Callable[..., Any]] = {
        "describe": lambda: {**machine.describe(), "folder": str(store.folder)},
        "adapters": machine.adapters,
        "vulkan_adapters": vulkan.adapters,
        "plugin": plugins.describe,
        "guard_memory": memory_guard.start,
        "power": machine.power,
        "kernels": graphs.kernels,
        "has": store.has,
        "put": store.put,
        "sweep": store.sweep,
        "partition": lambda **arguments: graphs.partition(store, **arguments),
        "compile": lambda **arguments: graphs.compile_graph(store, **arguments),
        "profile": lambda **arguments: profiles.profile(store, **arguments),
        "open": live.open,
        "link": live.link,
        "run": live.run,
        "step": live.step,
        "generate": live.generate,
        "time_steps": live.time_steps,
        "bind": live.bind,
        "time": live.time,
        "time_waits": live.time_waits,
        "rest": clock.rest,
        "release": live.release,
    }
    operations = meter.Meter(store, operations).operations()
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox, store), daemon=True).start()
    replies.write(b"\n" + wire.READY)
    replies.flush()
    while True:
        wire.send(replies, _answer(operations, inbox.get()))
