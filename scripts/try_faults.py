"""Runs the smallest model of each known fault on this machine's adapter. It takes a few minutes.

With --record the outcomes replace those of the same runtime and kind of adapter in data/fault_runs.json.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace

from oxinb.analyses.isolate.faults import Examiner, FedModel, Symptom
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import KnownFault
from oxinb.backends.directml.faults.runs import FILE, RIGHT, UNCHECKED, FaultRun, fault_runs
from oxinb.backends.registry import engines_for
from oxinb.execution.judging.judge import Judge
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of, load_model
from oxinb.results.provenance import Provenance, Runtime
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import DIRECTML

_SEEDS = 3  # memory that is left unwritten may hold the right values once
_WORDS = {Symptom.VALUES: "wrong", Symptom.CRASH: "crashes", Symptom.HANG: "hangs"}


def outcome(entry: KnownFault, engine: Engine, *, cured: bool = False) -> str:
    model = load_model(entry.model)
    for seed in range(_SEEDS):
        graph, fed = graph_of(model), make_inputs(graph_of(model), None, None, seed)
        if cured and entry.cure:
            change = entry.cure.apply(replace(graph, shapes=fed.shapes, for_rewriting=True))
            assert change and change.proto
            graph = graph.derive(change.proto)
        examiner, case = Examiner(engine, Judge.of(model)), FedModel(graph, fed.feeds)
        if found := examiner.examine(case):
            return _WORDS.get(found.kind, "refused")
        if examiner.on_cpu(case) is None:
            return UNCHECKED
    return RIGHT


def record(engine: Engine, outcomes: dict[str, str]) -> None:
    assert engine.adapter
    key = (engine.meant_runtime, engine.adapter.software)
    runs = {(each.runtime, each.software): each for each in fault_runs()}
    known = runs[key].outcomes if key in runs else {}
    runs[key] = FaultRun(*key, Runtime.of([engine]).name, engine.adapter.name, known | outcomes)
    FILE.write_text(json.dumps([asdict(runs[each]) for each in sorted(runs)], indent=1) + "\n", "utf-8", newline="\n")
    fault_runs.cache_clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="try only these entries")
    parser.add_argument("--provider", default=DIRECTML, help="such as directml:1 or directml@windowsml")
    parser.add_argument("--cures", action="store_true", help="try each entry's cure too")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    (engine,) = engines_for([options.provider])
    if not engine.adapter:
        sys.exit(engine.fell_back)
    print(Provenance.of([engine]), flush=True)
    for each in (each for each in FAULTS if each.name in options.names or not options.names):
        print(f"{each.name}:", end=" ", flush=True)  # first, since a driver may hang
        found = outcome(each, engine)
        print(found, f"(cured: {outcome(each, engine, cured=True)})" if each.cure and options.cures else "", flush=True)
        if options.record:
            record(engine, {each.name: found})


if __name__ == "__main__":
    main()
