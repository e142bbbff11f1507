"""Adds to tests/saved/ a file of each kind that the current format version lacks. Those that are there stay."""

from collections.abc import Callable
from pathlib import Path

import oxinb
from oxinb.results import archive
from oxinb.results.result import Result

FOLDER = Path(__file__).parents[1] / "tests" / "saved"
MAKERS: dict[str, Callable[[], Result]] = {
    "placement": lambda: oxinb.place("sample:transformer"),
    "target_comparison": lambda: oxinb.compare_targets("sample:transformer"),
    "advice": lambda: oxinb.advise("sample:cnn_opset22"),
    "comparison": lambda: oxinb.compare("sample:cnn_opset22", seconds=0.05),
    "sweep": lambda: oxinb.sweep("sample:cnn", batch=[1, 4], seconds=0.05),
    "survey": lambda: oxinb.survey(["Relu", "Det", "And"], sizes=[256, 1024], seconds=0.01),
    "survey_changes": lambda: oxinb.survey("Relu", sizes=4096, seconds=0.01).changes_since("recorded:survey"),
    "hunt": lambda: oxinb.survey(["Trilu", "Abs"], hunt=12),
    "scan": lambda: oxinb.scan(["sample:cnn", "sample:cnn_opset22", "sample:none"], compare=True, seconds=0.05),
    "profile": lambda: oxinb.profile("sample:cnn", "directml", runs=2),
    "isolation": lambda: oxinb.isolate(FOLDER.parent / "cases" / "split_gate.onnx"),
    "layer_errors": lambda: oxinb.layer_errors("sample:float16_overflow", ("cpu", "cpu"), isolated=True),
    "side_by_side": lambda: oxinb.side_by_side(
        *(oxinb.compare(f"sample:{name}", seconds=0.05) for name in ("cnn", "cnn_opset22"))
    ),
}


def main() -> None:
    for kind, make in MAKERS.items():
        file = FOLDER / f"v{archive.VERSION}-{kind}.oxinb"
        if not file.exists():
            result = make()
            result.save(file)
            file.with_suffix(".json").write_text(result.to_json(), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
