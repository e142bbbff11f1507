"""Finds out whether a known fault of the CPU spoils the reference.

DirectML cannot stand in for it there: it often refuses the same nodes, or is right only by chance.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import Case, Fix
from oxinb.advice.verification import Outcome, Verifier
from oxinb.errors import OxinbError
from oxinb.rewrites.cpu_faults import RULES

_ROUNDING = 0.01  # the judge alone will not do: it takes stray bytes, which move from run to run, for noise


class Mended(NamedTuple):
    """`verifier` goes by `candidate`. `original` is how the model without its fixes does on the CPU."""

    candidate: Candidate
    verifier: Verifier
    original: Outcome


def mend(model: Candidate, verifier: Verifier, verifier_of: Callable[[Candidate], Verifier]) -> Mended | None:
    """None where avoiding the faults changes none of the CPU's outputs."""
    candidate, case = model, Case(model, model.provider, None, verifier.fed)
    with suppress(OxinbError):
        for rule in RULES:
            if change := rule.apply(case.inlined):
                candidate = candidate._changed(Fix(rule.name, lambda _: None), change)
                case = Case(candidate, model.provider, None, verifier.fed)
        if candidate is model or not ((gap := verifier.is_right(candidate)).objection or gap.error > _ROUNDING):
            return None
        if not (other := verifier_of(candidate)).is_right(candidate).objection:  # as it has for random outputs
            error = math.inf if math.isnan(gap.error) else gap.error
            return Mended(candidate, other, Outcome(error, objection="The CPU gets it wrong."))
    return None
