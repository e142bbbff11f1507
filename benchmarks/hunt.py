"""A hunt with a new seed: how many faults are foreseen, and how many cured?"""

from collections import Counter
from typing import Any

import oxinb
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.hunt import trial_of
from oxinb.analyses.hunt.trials import FAULTY, Outcome, Trial
from oxinb.backends.registry import engines_for
from oxinb.runtime.memory import growing_at_most

SEED = 1111


def _cure(trial: Trial) -> str:
    """An original that agrees this time was right by chance, and is not cured."""
    how = "not cured"
    try:
        with growing_at_most(2e9):
            advice = oxinb.advise(trial.model, inputs=trial.feeds, allow=("split",))
    except oxinb.OxinbError as error:
        print(error)
    else:
        best = advice._best
        if best.directml == "agrees" and best.candidate != "original":
            in_one_file = "kept on the CPU" if "keep-on-cpu" in best.candidate else "rewritten"
            how = "with a split" if best.costs else in_one_file
        else:  # some failures do not come again
            print(advice.table[["candidate", "directml", "why"]].to_csv(index=False))
    print(trial.op, trial.seed, how, flush=True)
    return how


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})"


def measure(models: str = "3000") -> dict[str, Any]:
    """Fewer models are the first ones of the same draw."""
    (engine,) = engines_for(["directml"])
    faulty, healthy = list[tuple[Trial, bool]](), list[bool]()
    for case in range(int(models)):
        trial = trial_of(sorted(FAMILIES), SEED, case)
        warned, outcome = bool(trial.warnings()), trial.run(engine)[0]
        faulty += [(trial, warned)] * (outcome in FAULTY)
        healthy += [warned] * (outcome is Outcome.RIGHT)
    missed = Counter(trial.op for trial, warned in faulty if not warned)
    figures = {
        "models drawn": f"{int(models):,}",
        "faulty models warned of": _share(sum(warned for _, warned in faulty), len(faulty)),
        "most often missed": [f"{op} ({times})" for op, times in missed.most_common(3)],
        "healthy models warned of": _share(sum(healthy), len(healthy)),
    }
    print(figures, flush=True)
    cures = [(trial.op, _cure(trial)) for trial, _ in faulty]
    counts = Counter(how for _, how in cures)
    return figures | {
        "cured in one file": _share(counts["rewritten"] + counts["kept on the CPU"], len(cures)),
        "of those, with a node kept on the CPU": counts["kept on the CPU"],
        "cured, with a split where needed": _share(len(cures) - counts["not cured"], len(cures)),
        "not cured": sorted({op for op, how in cures if how == "not cured"}),
    }
