"""Which of a result's findings are in sight, and which fold away. Every repr, report and widget asks here."""

from collections.abc import Iterable
from dataclasses import dataclass

from oxinb.results.findings import Finding, Kind

MOST_LINES = 5
# Each says that the result is wrong, incomplete or not what it seems.
_NEVER_FOLDED = {
    Kind.WRONG_VALUES,
    Kind.NOT_TESTED,
    Kind.INTERRUPTED,
    Kind.FAILURE,
    Kind.CAVEAT,
    Kind.HAZARD,
    Kind.WEAK_TEST,
}


@dataclass(frozen=True)
class Summary:
    shown: list[Finding]
    folded: list[Finding]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Summary":
        """Keep the first finding and those that cast doubt on the result, then others up to MOST_LINES, in order.

        Doubts are shown even if there are more than fit.
        """
        findings = list(findings)
        kept = {at for at, each in enumerate(findings) if at == 0 or each.kind in _NEVER_FOLDED}
        others = [at for at in range(len(findings)) if at not in kept]
        kept.update(others[: max(MOST_LINES - len(kept), 0)])
        return cls([findings[at] for at in sorted(kept)], [findings[at] for at in others if at not in kept])
