"""Runs the smallest model of each known fault, and its cure: `python -m scripts.try_faults data/faults`.

Writes one file for the runtime and the kind of adapter. The page of known faults is made from those files.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from oxinb.analyses.isolate.faults import Case, Examiner, Symptom
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import KnownFault
from oxinb.backends.registry import engines_for
from oxinb.execution.judging.judge import Judge
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine

_SEEDS = 3  # memory that is left unwritten may hold the right values once
_WORDS = {Symptom.VALUES: "wrong", Symptom.CRASH: "crashes", Symptom.HANG: "hangs"}


def outcome(entry: KnownFault, engine: Engine, *, cured: bool = False) -> str:
    model = load(entry.model)
    for seed in range(_SEEDS):
        graph, fed = graph_of(model), make_inputs(graph_of(model), None, None, seed)
        if cured and entry.cure:
            change = entry.cure.apply(replace(graph, shapes=fed.shapes, for_rewriting=True))
            assert change and change.proto
            graph = graph.derive(change.proto)
        if found := Examiner(engine, Judge.of(model)).examine(Case(graph, fed.feeds)):
            return _WORDS.get(found.kind, "refused")
    return "right"


def main(folder: str) -> None:
    (engine,) = engines_for(["directml"])
    if not engine.adapter:
        sys.exit(engine.fell_back)
    examples, cures = dict[str, str](), dict[str, str]()
    seen = {"on": str(Provenance.of([engine])).removeprefix("live "), "example": examples, "cured": cures}
    file = Path(folder, f"directml-{'software' if engine.adapter.software else 'gpu'}.json")
    for each in FAULTS:  # written as it goes, since a driver may hang
        examples[each.name] = outcome(each, engine)
        cures |= {each.name: outcome(each, engine, cured=True)} if each.cure else {}
        file.write_text(json.dumps(seen, indent=1, ensure_ascii=False) + "\n", "utf-8", newline="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
