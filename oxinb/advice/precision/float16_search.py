"""Finds by trial the nodes to keep in float32, where converting all that seem safe is not right."""

from collections import deque
from contextlib import suppress

from oxinb.advice.fixes import float16
from oxinb.advice.search import Search
from oxinb.advice.verification import Checked
from oxinb.rewrites.rule import CannotFix

_MOST_TRIALS = 16


def searched(search: Search, start: Checked) -> Checked:
    """Converts one block of nodes after another, and halves a block that spoils the outputs. `start` if none can be."""
    first, case = search.step(start, float16.FIX), search.case(start)
    if first is None or start.objection or not first.cpu.tested or search.verifier.reference.random:
        return start
    try:
        sites = float16.sites_to_search(case)
    except CannotFix:
        return start
    blocks, converted, best = deque([list(sites)] if sites else ()), list[str](), start
    try:
        for trial in range(_MOST_TRIALS):
            if not blocks:
                break
            search.begin(f"Searching for the nodes to keep in float32, trial {trial + 1}")
            block = blocks.popleft()
            with suppress(CannotFix):
                change = float16.converting(case, sites, converted + block)
                if not (checked := search.verifier.check(start.candidate._changed(float16.SEARCHED, change))).objection:
                    converted, best = converted + block, checked
                    continue
            blocks.extend(filter(None, (block[: len(block) // 2], block[len(block) // 2 :])) if block[1:] else ())
    finally:  # what was found is kept when the budget ends the search
        if best is not start:
            search.keep(best)
    return best
