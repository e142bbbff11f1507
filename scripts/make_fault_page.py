"""Writes docs/faults.md from the entries."""

from pathlib import Path

from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import KnownFault
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.protocol import Effect

FILE = Path(__file__).parents[1] / "docs" / "faults.md"
_OPENING = """# Known DirectML faults

Nodes that ONNX Runtime {runtime} places on DirectML, and that DirectML then refuses or gets wrong.
`oxinb.place` warns of each, with no DirectML present. `oxinb.advise` tries the fix that is named, or else
[the general cure](advice.md#the-general-cure). Each example is in ONNX's text syntax.
`python -m scripts.make_fault_page` writes this page, and `python -m scripts.try_faults` tries each on your adapter.
"""
_GROUPS = {
    Effect.REFUSED: (
        "Refused: 80070057 The parameter is incorrect",
        "That is E_INVALIDARG, and nearly always the code. With fixed shapes the session cannot be created, and "
        "no node is named. With dynamic shapes the first run fails.",
    ),
    Effect.DIFFERS: ("Wrong values, with no error", "Some show only on some values or sizes."),
}


def _section(fault: KnownFault) -> str:
    seen = "a real GPU and a software adapter" if fault.on_gpu else "a software adapter only"
    fix = f" Fix: `{fault.cure.name}`." if fault.cure else ""
    operators = ", ".join(fault.operators.split()) or "Any operator"
    example = f"    opset {fault.opset}: {fault.example}"
    return f"### {operators}: `{fault.name}`\n\n{fault.detail} Seen on {seen}.{fix}\n\n{example}\n"


def page() -> str:
    parts = [_OPENING.format(runtime=directml_kernels().runtime)]
    for effect, (title, text) in _GROUPS.items():
        own = sorted((each for each in FAULTS if each.effect is effect), key=lambda each: each.operators)
        parts += [f"## {title}\n\n{text}\n", *map(_section, own)]
    return "\n".join(parts)


if __name__ == "__main__":
    FILE.write_text(page(), "utf-8", newline="\n")
