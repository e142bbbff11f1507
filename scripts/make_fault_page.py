"""Writes docs/reference/faults.md from the entries."""

from pathlib import Path

from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import KnownFault
from oxinb.backends.directml.faults.runs import RIGHT, UNCHECKED, fault_runs
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.protocol import Effect
from oxinb.runtime.providers import DEFAULT, WINDOWSML

FILE = Path(__file__).parents[1] / "docs" / "reference" / "faults.md"
_OPENING = """# Known DirectML faults

Nodes that ONNX Runtime {runtime} places on DirectML, and that DirectML then refuses or gets wrong. A few look like
that, but it is the CPU that is wrong; their entries say so.
`oxinb.place` warns of each, with no DirectML present. `oxinb.advise` tries the fix that is named, or else
[the general cure](fixes.md#the-general-cure). Each example is in ONNX's text syntax.
`python -m scripts.make_fault_page` writes this page, and `python -m scripts.try_faults` tries each on your adapter.
"""
_BY_RUNTIME = """## By runtime

What each example gave, through Wine. `place` does not warn of a fault for [Windows ML's runtime](runtimes.md) if its
example is right there on every adapter. *Wrong* means other values than the CPU's. *Unchecked* means that it ran, but
the CPU could not give the answer.
"""
_RUNTIMES = {DEFAULT: "onnxruntime-directml", WINDOWSML: "Windows ML"}
_GROUPS = {
    Effect.REFUSED: (
        "Refused: 80070057 The parameter is incorrect",
        "That is E_INVALIDARG, and nearly always the code. With fixed shapes the session cannot be created, and "
        "no node is named. With dynamic shapes the first run fails.",
    ),
    Effect.DIFFERS: ("Wrong values, with no error", "Some show only on some values or sizes."),
}


def _only_software(fault: KnownFault) -> str:
    on_gpu = (run.outcomes.get(fault.name, RIGHT) not in (RIGHT, UNCHECKED) for run in fault_runs() if not run.software)
    return "" if any(on_gpu) else " Seen on a software adapter only."


def _table() -> str:
    runs = sorted(fault_runs(), key=lambda run: (run.software, run.runtime))
    heads = [f"{_RUNTIMES[run.runtime]}, {'software' if run.software else 'GPU'}" for run in runs]
    rows = [["Fault", *heads], ["---"] * (1 + len(runs))]
    for fault in sorted(FAULTS, key=lambda each: each.name):
        cells = (run.outcomes.get(fault.name, "not run") for run in runs)
        rows.append([f"`{fault.name}`", *(f"**{each}**" if each == RIGHT else each for each in cells)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    builds = "".join(f"- {head}: {run.build}, on {run.adapter}.\n" for head, run in zip(heads, runs, strict=True))
    return f"{_BY_RUNTIME}\n{builds}\n{table}"


def _section(fault: KnownFault) -> str:
    fix = f" Fix: `{fault.cure.name}`." if fault.cure else ""
    operators = ", ".join(fault.operators.split()) or "Any operator"
    example = f"    opset {fault.opset}: {fault.example}"
    return f"### {operators}: `{fault.name}`\n\n{fault.detail}{_only_software(fault)}{fix}\n\n{example}\n"


def page() -> str:
    parts = [_OPENING.format(runtime=directml_kernels().runtime), _table()]
    for effect, (title, text) in _GROUPS.items():
        own = sorted((each for each in FAULTS if each.effect is effect), key=lambda each: each.operators)
        parts += [f"## {title}\n\n{text}\n", *map(_section, own)]
    return "\n".join(parts)


if __name__ == "__main__":
    FILE.write_text(page(), "utf-8", newline="\n")
