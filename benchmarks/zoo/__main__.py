"""Records the advice and the times of the zoo in a folder."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.recordings import require_gpu
from benchmarks.zoo import TIMES
from benchmarks.zoo.against_usual import measured
from benchmarks.zoo.models import SHAPES


def main(folder: str, *names: str) -> None:
    require_gpu()
    file = Path(folder, TIMES)
    for name in names or SHAPES:
        with tempfile.TemporaryDirectory() as models:
            print(name, found := measured(name, Path(models), Path(folder)), flush=True)
        known = json.loads(file.read_text("utf-8")) if file.exists() else {}
        file.write_text(json.dumps(known | {name: found}, indent=1) + "\n", "utf-8", newline="\n")


main(*sys.argv[1:])
