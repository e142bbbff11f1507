"""Prediction and warnings, against Windows ML's runtime. Needs `oxinb setup windowsml`."""

import itertools
from collections import Counter
from typing import Any

from benchmarks.prediction import agreement
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.hunt import trial_of
from oxinb.analyses.hunt.trials import FAULTY
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.runs import cured_in
from oxinb.backends.registry import engines_for
from oxinb.runtime.providers import WINDOWSML

_PROVIDER = "directml@windowsml"
_MODELS, _MOST_DRAWS, _SEED = 25, 600, 7


def _beyond_the_examples() -> dict[str, str]:
    """An example that is right need not mean that the whole fault is gone, so the hunt draws others that have it."""
    engines, figures = engines_for(["directml", _PROVIDER]), {}
    for fault in (each for each in FAULTS if each.name in cured_in(WINDOWSML)):
        operators = [each for each in FAMILIES if fault.is_about(each)]
        drawn = (trial_of(operators, _SEED, case) for case in range(_MOST_DRAWS))
        trials = list(itertools.islice((each for each in drawn if each.warnings() == [fault.name]), _MODELS))
        faulty = Counter(at for at, engine in enumerate(engines) for each in trials if each.run(engine)[0] in FAULTY)
        figures[f"`{fault.name}`"] = f"{faulty[1]} of {len(trials)} faulty, against {faulty[0]} in the default runtime"
    return figures


def measure() -> dict[str, Any]:
    return agreement(_PROVIDER, 300) | _beyond_the_examples()
