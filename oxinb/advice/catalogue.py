"""Every fix, in the order in which they are combined."""

from oxinb.advice.cure import on_cpu
from oxinb.advice.fix import SPLIT, Case, Fix
from oxinb.advice.fixes import float16, function_bodies, gelu, lower_opset, narrow, options, pin, stale_shapes, widen
from oxinb.analyses.profile.result import Part
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Reason
from oxinb.rewrites import batch_first, einsum, in_float32, layer_norm
from oxinb.rewrites.rule import Change, Rule


def _everywhere(rule: Rule) -> Fix:
    return Fix(rule.name, lambda case: rule.apply(case.inlined))


def _cure(rule: Rule) -> Fix:
    """For the nodes that have the fault, and for those that DirectML leaves to the CPU for the same attribute."""
    faults = [each.name for each in FAULTS if each.cure is rule]

    def propose(case: Case) -> Change | None:
        ids = case.warned_of(*faults) | case.falling_back(Reason.ATTRIBUTE)
        return rule.apply(case.inlined, ids) if ids else None

    return Fix(rule.name, propose)


def _if_norms_overflow(case: Case) -> Change | None:
    """If one does, other inputs can make the others overflow too, so all are cured."""
    change = _NORMS.propose(case)
    return change if change and widen.has_overflowing_norm(case) else None


def right_by_chance(case: Case) -> set[str]:
    """The general cure starts from a wrong run, which these nodes need not give."""
    return case.warned_of(*(each.name for each in FAULTS if each.by_chance))


CURES = tuple(dict.fromkeys(each.cure for each in FAULTS if each.cure))
_NORMS = _cure(in_float32.NORMS)
# Lowering the opset comes before the single operators, whose fallbacks it often cures too.
EXACT = (
    stale_shapes.FIX,
    _everywhere(batch_first.RULE),
    lower_opset.FIX,
    gelu.FIX,
    function_bodies.FIX,
    _everywhere(layer_norm.RULE),
    *(_cure(rule) for rule in (einsum.RULE, *CURES) if rule is not in_float32.NORMS),
    Fix(_NORMS.name, _if_norms_overflow),
    widen.FALLBACKS,
    widen.FIX,
)
COSTLY = (narrow.FIX, pin.FIX, options.RUNTIME_FUSION, float16.FIX)
SPEED_SPLIT = Fix(SPLIT, lambda _: None, SPLIT, (Part.CPU, Part.DISPATCH))  # the plan measures where to cut
FORESEEN = options.NO_FUSION_IF_WARNED
BY_CHANCE = Fix(on_cpu.RULE.name, lambda case: on_cpu.RULE.apply(case.inlined, right_by_chance(case)))
BY_CHANCE_SPLIT = Fix(SPLIT, lambda case: on_cpu.split_off(case.graph, right_by_chance(case)), SPLIT)
# Whatever the warnings say, when nothing else helps.
ON_FAILURE = (options.NO_FUSION,)
ON_WRONG_VALUES = (_NORMS, options.NO_FUSION, options.BASIC, options.NO_METACOMMANDS)
