"""DirectML's kernels, as `scripts.make_kernel_table` read them from the runtime."""

import json
from functools import cache

from oxinb.backends.kernels import KernelTable
from oxinb.paths import bundled

DIRECTML_TABLE = bundled("data") / "directml_kernels.json"


@cache
def directml_kernels() -> KernelTable:
    return KernelTable.from_json(json.loads(DIRECTML_TABLE.read_text("utf-8")))
