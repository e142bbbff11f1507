"""Makes a move of each known fault's cure."""

from functools import partial

from oxinb.advice.move import Move, State
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Reason
from oxinb.rewrites import einsum, in_float32
from oxinb.rewrites.rule import Change, Rule

CURES = tuple(dict.fromkeys(each.cure for each in FAULTS if each.cure))


def everywhere(rule: Rule) -> Move:
    """Make a move of a rule that is for every node that it matches."""
    return Move(rule.name, lambda state: rule.apply(state.inlined))


def warned_for(rule: Rule, state: State) -> set[str]:
    """The ids of the nodes that have a fault which the rule cures."""
    return state.warned_of(*(each.name for each in FAULTS if each.cure is rule))


def where_foreseen(rule: Rule, state: State) -> Change | None:
    """Apply the rule to those nodes, and to the ones that DirectML leaves to the CPU for the same attribute."""
    ids = warned_for(rule, state) | state.falling_back(Reason.ATTRIBUTE)
    return rule.apply(state.inlined, ids) if ids else None


# Most float16 normalisations never overflow, so `widen` measures them first.
MOVES = tuple(
    Move(rule.name, partial(where_foreseen, rule)) for rule in (einsum.RULE, *CURES) if rule is not in_float32.NORMS
)
