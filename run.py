"""Sets oxinb up in .venv, then does one thing with it. Needs only Python.

python run.py lab      open JupyterLab on the tour
python run.py test     run the tests; further arguments go to pytest
python run.py check    run ruff, mypy and the import rules
python run.py ...      any other oxinb command, such as: doctor, setup wine
"""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if sys.platform == "win32" else "bin")
PYTHON = str(PROGRAMS / "python")
CHECKS = (
    [PYTHON, "-m", "ruff", "check"],
    [PYTHON, "-m", "ruff", "format", "--check"],
    [PYTHON, "-m", "mypy", "--strict"],
    [str(PROGRAMS / "lint-imports")],
)


def set_up() -> None:
    stamp = VENV / "installed-from"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing oxinb into .venv. This takes a few minutes, once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".[dev]"], cwd=ROOT):
        sys.exit(
            "The installation failed. The README lists the systems that ONNX Runtime has wheels for. "
            "On Windows, a checkout with a short path may help."
        )
    stamp.write_text(wanted)


def main(arguments: list[str]) -> int:
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit("oxinb needs Python 3.11 to 3.14, for which ONNX Runtime 1.24.4 has wheels.")
    if not arguments:
        sys.exit(__doc__)
    set_up()
    if arguments[0] == "test":
        return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    if arguments[0] == "check":
        return max(subprocess.call(check, cwd=ROOT) for check in CHECKS)
    process = subprocess.Popen([PYTHON, "-m", "oxinb", *arguments])
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:  # the command got it too, and JupyterLab asks before it stops
            continue


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
