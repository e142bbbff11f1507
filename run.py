"""Sets oxinb up in .venv, then does one thing with it. Needs only Python.

python run.py lab      open JupyterLab on the tour
python run.py test     run the tests in two processes; further arguments go to pytest
python run.py check    run ruff, mypy and the import rules
python run.py ...      any other oxinb command, such as: doctor, setup wine
"""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if sys.platform == "win32" else "bin")
PYTHON = str(PROGRAMS / "python")
CHECKS = (
    [PYTHON, "-m", "ruff", "check"],
    [PYTHON, "-m", "ruff", "format", "--check"],
    # For both, so that a change made on one system cannot break the check on the other.
    *(
        [PYTHON, "-m", "mypy", "--strict", "--platform", each, "--cache-dir", f".mypy_cache/{each}"]
        for each in ("linux", "win32")
    ),
    [str(PROGRAMS / "lint-imports")],
)


def set_up(extra: str) -> None:
    """Users get what oxinb needs, and no more."""
    stamp = VENV / "installed-from"
    source = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    installed = stamp.read_text().split() if stamp.exists() else []
    installed = installed if source in installed else []
    if {source, *extra.split()} <= set(installed):
        return
    print("Installing oxinb into .venv. This takes a few minutes, once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    if subprocess.call(
        [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else "."], cwd=ROOT
    ):
        sys.exit(
            "The installation failed. The README lists the systems that ONNX Runtime has wheels for. "
            "On Windows, a checkout with a short path may help."
        )
    stamp.write_text(" ".join({source, extra, *installed}))


def why_unsupported(version: tuple[int, int], platform: str) -> str:
    if not (3, 11) <= version <= (3, 14):
        return "oxinb needs Python 3.11 to 3.14, for which ONNX Runtime 1.24.4 has wheels."
    if platform.startswith("win") and platform != "win-amd64":
        kind = "for Arm. Windows 11 on Arm can run" if "arm" in platform else "for 32 bits. Install"
        return f"onnxruntime-directml has no wheel for this Python, which is {kind} the x64 Python from python.org."
    return ""


def main(arguments: list[str]) -> int:
    if refusal := why_unsupported(sys.version_info[:2], sysconfig.get_platform()):
        sys.exit(refusal)
    if not arguments:
        sys.exit(__doc__)
    set_up("dev" if arguments[0] in ("test", "check") else "dask" if "--scheduler" in " ".join(arguments) else "")
    if arguments[0] == "test":
        return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=2", *arguments[1:]], cwd=ROOT)
    if arguments[0] == "check":
        return max(subprocess.call(check, cwd=ROOT, env={**os.environ, "PYTHONUTF8": "1"}) for check in CHECKS)
    process = subprocess.Popen([PYTHON, "-m", "oxinb", *arguments])
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:  # the command got it too, and JupyterLab asks before it stops
            continue


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
