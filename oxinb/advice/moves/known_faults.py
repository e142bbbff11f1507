"""Makes a move of each known fault's cure."""

from functools import partial

from oxinb.advice.move import Move, State
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Reason
from oxinb.rewrites import einsum, in_float32
from oxinb.rewrites.rule import Change, Rule

CURES = tuple(dict.fromkeys(fault.cure for fault in FAULTS if fault.cure))


def everywhere(rule: Rule) -> Move:
    """Make a move that applies a rule to every node that it matches."""
    return Move(rule.name, lambda state: rule.apply(state.inlined))


def warned_for(rule: Rule, state: State) -> set[str]:
    """Return the ids of the nodes that are warned of a fault which the rule cures."""
    return state.warned_of(*(fault.name for fault in FAULTS if fault.cure is rule))


def where_foreseen(rule: Rule, state: State) -> Change | None:
    """Apply the rule to the nodes that are warned of its fault, or that fall back because of an attribute."""
    ids = warned_for(rule, state) | state.falling_back(Reason.ATTRIBUTE)
    return rule.apply(state.inlined, ids) if ids else None


# Most float16 normalisations never overflow, so `widen` measures them first.
MOVES = tuple(
    Move(rule.name, partial(where_foreseen, rule)) for rule in (einsum.RULE, *CURES) if rule is not in_float32.NORMS
)
