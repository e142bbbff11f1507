"""Runs the smallest model of each known fault, and its cure, on this machine's adapter. It takes a few minutes.

An entry that shows on a real GPU can be marked `on_gpu`. Name entries as arguments to try only those.
"""

import sys
from dataclasses import replace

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


def main(*names: str) -> None:
    (engine,) = engines_for(["directml"])
    if not engine.adapter:
        sys.exit(engine.fell_back)
    print(Provenance.of([engine]), flush=True)
    for each in (each for each in FAULTS if each.name in names or not names):
        print(f"{each.name}:", end=" ", flush=True)  # first, since a driver may hang
        print(outcome(each, engine), f"(cured: {outcome(each, engine, cured=True)})" if each.cure else "", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
