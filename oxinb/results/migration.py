"""Brings the tables of results that an earlier release saved up to date."""

import re

import pandas as pd


def with_fixes(candidates: pd.DataFrame) -> pd.DataFrame:
    """Add to a table of advice the columns that say what its labels used to."""
    if "fixes" in candidates:
        return candidates
    labels = [re.sub(r" #\d+$", "", each) for each in candidates["candidate"]]
    fixes = [[] if each in ("original", "stay on the CPU") else each.split(" + ") for each in labels]
    runs_on = candidates.get("runs_on", ["cpu" if each == "stay on the CPU" else "directml" for each in labels])
    return candidates.assign(runs_on=runs_on, fixes=pd.Series(fixes, candidates.index, object))
