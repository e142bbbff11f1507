"""Runs random models on DirectML, one at a time."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import asdict

import onnx

from oxinb.activity import progress
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.result import Hunt, HuntRow
from oxinb.analyses.hunt.trials import FAULTY, Outcome, Trial, edges, simplest
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.paths import PathLike
from oxinb.results.journal import Journal
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import Provider


def trial_of(operators: Sequence[str], seed: int, case: int) -> Trial:
    """Every other case goes by family, or the many simple operators would crowd out those with many options."""
    choose = random.Random(f"{seed}/{case}").choice
    for attempt in range(len(FAMILIES)):
        family = choose(list(dict.fromkeys(map(FAMILIES.get, operators))))
        op = choose([each for each in operators if case % 2 or FAMILIES[each] is family])
        if trial := Trial.drawn(op, f"{seed}/{case}/{attempt}"):
            return trial
    raise OxinbError("The CPU runs none of the models that the hunt draws, so there is nothing to check them with.")


def run_hunt(operators: Sequence[str], cases: int, seed: int, provider: Provider, resume: PathLike | None) -> Hunt:
    with progress() as report:
        report("Starting the worker", 0)
        (engine,) = engines_for([provider])
        if engine.fell_back:
            raise OxinbError(f"A hunt needs DirectML itself. {engine.fell_back}")
        provenance = Provenance.of([engine])
        settings = {"operators": list(operators), "seed": seed, "provider": provider._default_label}
        journal = Journal(resume, "hunt", settings, provenance)
        text = "A hunt runs odd models, which can hang a graphics driver. Save your work."
        warnings.warn(text if resume else f"{text} Pass resume= to keep what it finds.", OxinbWarning, 4)
        try:
            for case in (each for each in range(cases) if str(each) not in journal.rows):
                trial = trial_of(operators, seed, case)
                report(f"Case {case:,}: {trial.op}", case / cases)
                _try(journal, case, trial, engine)
        except KeyboardInterrupt:
            if not journal.rows:
                raise
    rows = [HuntRow(**journal.rows[str(case)]) for case in range(cases) if str(case) in journal.rows]
    return Hunt(model="fault hunt", provenance=provenance, table=table_of(HuntRow, rows), seed=seed, _planned=cases)


def _try(journal: Journal, case: int, trial: Trial, engine: Engine) -> None:
    """It is noted first, so that one that takes the machine down is not tried again."""
    row = HuntRow(case, trial.op, Outcome.UNFINISHED, ", ".join(trial.warnings(engine.meant_runtime)))
    journal.add(str(case), asdict(row))
    row.outcome, row.detail = trial.run(engine)
    journal.add(str(case), asdict(row))
    explained = {(each["op"], each["outcome"]) for each in journal.rows.values() if each["condition"]}
    # Each try of a hang would cost the whole time limit.
    if row.outcome in {*FAULTY} - {Outcome.HANGS} and not row.warned and (row.op, row.outcome) not in explained:
        smallest = simplest(trial, engine)
        row.condition, row.model = edges(smallest, engine), onnx.printer.to_text(smallest.model.to_proto())
        journal.add(str(case), asdict(row))
