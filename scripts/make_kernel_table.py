"""Writes data/directml_kernels.json from the DirectML wheel. Needs DirectML."""

import json

from oxinb.backends.directml.kernels import DIRECTML_TABLE
from oxinb.backends.kernels import read_kernels
from oxinb.runtime.host import directml_host


def table_text() -> str:
    """An operator a line, so that a new runtime gives a readable diff."""
    table = read_kernels(directml_host(), "DmlExecutionProvider")
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in table["operators"].items())
    return f'{{"runtime": "{table["runtime"]}", "operators": {{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    DIRECTML_TABLE.write_text(table_text(), "utf-8", newline="\n")
