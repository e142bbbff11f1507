"""Has DirectML record a step with a cache of fixed length, and replay it, which saves binding every node again."""

from oxinb.advice.move import Move, Role, State
from oxinb.backends.protocol import Effect
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import AT_RUN_TIME, CPU


def _fits(state: State) -> bool:
    """True for a timed step that is fused whole: a replay skips any node that is not."""
    placement = state.placement
    if not (placement and state.provider.max_length and state.provider.fusion is True and state.lab.is_timed):
        return False
    return not placement.counts[CPU] and Effect.UNFUSED not in set(placement.warnings["kind"])


def _propose(state: State) -> Change | None:
    text = "Have DirectML record the work for one token, and replay it for each later one."
    return Change(text, options={"fusion": AT_RUN_TIME}) if _fits(state) else None


# It comes with the first cures where it can, so that no other move is timed without it.
MOVE = Move("replay", _propose, Role.CURE | Role.SPEED, gain=lambda state: 1.3 if _fits(state) else 0, cost=0.5)
