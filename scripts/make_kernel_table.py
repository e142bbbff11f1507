"""Writes the kernel tables in data/ from DirectML's wheel and from the WebGPU plug-in. Needs both set up."""

import json
import tempfile
from pathlib import Path
from typing import Any

from oxinb.backends.directml.kernels import DIRECTML_TABLE
from oxinb.backends.kernels import read_kernels
from oxinb.backends.plugins.backend import table_file
from oxinb.backends.plugins.known import installed
from oxinb.runtime.host import directml_host, local_host
from oxinb.runtime.installers import install_wheels
from oxinb.runtime.providers import WEBGPU

_LISTS_PLUGINS = "onnxruntime==1.32.0"


def _text(table: dict[str, Any]) -> str:
    """An operator a line, so that a new runtime gives a readable diff."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in table["operators"].items())
    return f'{{"runtime": "{table["runtime"]}", "operators": {{\n{lines}\n}}}}\n'


def table_text() -> str:
    return _text(read_kernels(directml_host(), "DmlExecutionProvider"))


def write_webgpu_table() -> None:
    library = installed()[WEBGPU]
    with tempfile.TemporaryDirectory() as folder:
        install_wheels([_LISTS_PLUGINS], Path(folder, "packages"), Path(folder, "downloads"))
        host = local_host((*library.variables, ("PYTHONPATH", str(Path(folder, "packages")))))
        plugin = host.call("plugin", library=library.path, name=WEBGPU)
        text = _text(read_kernels(host, plugin["provider"]))
        host.stop()
    table_file(WEBGPU, plugin["version"]).write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    DIRECTML_TABLE.write_text(table_text(), "utf-8", newline="\n")
    write_webgpu_table()
