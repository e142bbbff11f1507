"""What the explorer has on show."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oxinb.analyses.compare.result import Comparison
from oxinb.placement.result import Placement
from oxinb.results.result import Result


@dataclass(frozen=True)
class Shown:
    """`more` has the variants and the analyses by name; `offers` has the buttons that start each analysis."""

    placement: Placement | None = None
    run: Comparison | None = None
    more: Mapping[str, Result] = field(default_factory=dict)
    offers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    saved: Result | None = None
    remark: str = ""
    code: str = ""

    @property
    def main(self) -> Result | None:
        return self.saved or self.run or self.placement

    def result(self, name: str) -> Result | None:
        return {"placement": self.placement, "run": self.run, "saved": self.saved, **self.more}.get(name)
