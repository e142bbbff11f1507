"""Holds a worker to its memory ceiling where the notebook cannot see it, as behind ssh.

The guard is a process, because the runtime keeps the interpreter's lock while it creates a session.
"""

import os
import subprocess
import sys

from .wire import OVER_CEILING

_GUARD = """
import ctypes, os, re, sys, threading, time
pid, ceiling, share, marker = int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()  # ends with the worker
def used_and_free():
    if sys.platform != "win32":
        text = open(f"/proc/{pid}/status").read() + open("/proc/meminfo").read()
        return [int(re.search(name + r":\\s+(\\d+)", text)[1]) * 1024 for name in ("VmRSS", "MemAvailable")]
    counters, status = (ctypes.c_uint64 * 9)(72), (ctypes.c_uint64 * 8)(64)  # each begins with its own size
    kernel32.K32GetProcessMemoryInfo(worker, counters, 72), kernel32.GlobalMemoryStatusEx(status)
    return counters[2], status[2]
if sys.platform == "win32":
    kernel32 = ctypes.WinDLL("kernel32")
    worker = kernel32.OpenProcess(0x0410, False, pid)
print(flush=True)
while True:
    used, free = used_and_free()
    if used > (limit := ceiling or share * (used + free)):
        print("\\n" + marker, int(limit), file=sys.stderr, flush=True)
        os.kill(pid, 9)
        break
    time.sleep(0.02)
"""

_guards: list["subprocess.Popen[bytes]"] = []  # kept, because closing its pipe ends a guard


def start(ceiling: float | None, share: float) -> None:
    arguments = map(str, (os.getpid(), ceiling or 0, share, OVER_CEILING))
    command = [sys.executable, "-I", "-S", "-c", _GUARD, *arguments]
    _guards.append(guard := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    assert guard.stdout
    guard.stdout.readline()
