"""Installs the built wheel into a copy of the Wine set-up's Windows Python, and runs the tests in there.

python -m scripts.windows_suite [PYTEST ARGUMENT...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oxinb.paths import cache_dir
from oxinb.runtime.wine import launch, recipe, state

ROOT = Path(__file__).resolve().parent.parent
SITE_PACKAGES = "python/Lib/site-packages"
_WORK = "Zoë's tests 测试"
# Beside the tests go only the folders that they read, so that `oxinb` can come from nowhere but the wheel.
_COPIED = ("tests", "scripts", "benchmarks", "data", "docs", "notebooks")
_LEFT_OUT = {
    "widgets/test_browser.py": "needs Chromium",
    "test_docs.py": "reads the checkout",
    "test_wheel.py": "builds from the checkout",
    "test_notebooks.py": "needs Jupyter's kernel, and takes minutes",
}
_START = f"""
import os, sys, pytest
home = os.path.abspath("/tmp/" + {_WORK!a})
os.makedirs(home)
os.environ.update(TEMP=home, TMP=home, USERPROFILE=home, OXINB_CACHE=os.path.join(home, "cache"), HF_HUB_OFFLINE="1")
os.environ["MPLCONFIGDIR"] = os.path.join(sys.prefix, "matplotlib")
os.chdir(os.path.join(sys.prefix, {_WORK!a}))
sys.exit(pytest.main(sys.argv[1:]))
"""


def linked_setup(folder: Path, *, without: str) -> None:
    """Make a second Wine set-up out of links to the first, less the files of its Python that match a pattern."""
    shutil.rmtree(folder, ignore_errors=True)
    source = state.setup_dir()
    shutil.copytree(source / "python", folder / "python", copy_function=os.link, ignore=shutil.ignore_patterns(without))
    for name in ("sandbox", "debian", "prefix"):
        (folder / name).symlink_to(source / name)


def install(folder: Path, source: Path = ROOT) -> None:
    """Build the wheel, and install it with the dependencies that its markers choose for Windows."""
    linked_setup(folder, without="site-packages")
    with tempfile.TemporaryDirectory() as wheels:
        _uv("build", "--wheel", "--out-dir", wheels, source)
        platform = ["--python-platform", "windows", "--python-version", recipe.PYTHON_VERSION]
        target = ["--target", str(folder / SITE_PACKAGES)]
        packages = [*map(str, Path(wheels).glob("*.whl")), "hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
        _uv("pip", "install", *platform, *target, *packages)
    work = folder / "python" / _WORK
    for name in _COPIED:
        shutil.copytree(source / name, work / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(source / "pyproject.toml", work)


@contextmanager
def installed() -> Iterator[Path]:
    # In the cache, because hard links cannot leave the set-up's file system.
    with tempfile.TemporaryDirectory(prefix="windows-suite-", dir=cache_dir()) as folder:
        install(Path(folder))
        yield Path(folder)


def pytest_command(folder: Path, arguments: Sequence[str]) -> list[str]:
    ignored = [f"--ignore=tests/{name}" for name in _LEFT_OUT]
    return [*launch.unverified_command(folder), "-c", _START, *ignored, *arguments]


def _uv(*arguments: str | Path) -> None:
    command: list[str | Path] = [sys.executable, "-m", "uv", *arguments, "--quiet", "--python", sys.executable]
    subprocess.check_call(command, env={"UV_NATIVE_TLS": "true", **os.environ})


def main() -> int:
    if launch.python_command() is None:
        sys.exit("This needs the Wine set-up: run `oxinb setup wine`. On Windows itself, run `python run.py test`.")
    with installed() as folder:
        return subprocess.call(pytest_command(folder, sys.argv[1:]), stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main())
