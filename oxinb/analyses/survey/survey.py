"""`survey`: which operators DirectML takes, whether it gets them right, and from what size it is faster."""

import difflib
import itertools
import numbers
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from typing import Any

from oxinb.activity import progress, stop_if_cancelled
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.hunt import run_hunt
from oxinb.analyses.survey.models import TYPES, SurveyCase
from oxinb.analyses.survey.recipes import RECIPES
from oxinb.analyses.survey.result import Survey
from oxinb.analyses.survey.rows import Surveyor, SurveyRow, Verdict
from oxinb.arguments import amount, as_seed, whole_number
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.graph.operators import NEWEST_OPSET
from oxinb.paths import PathLike, sparing
from oxinb.placement.rows import Source
from oxinb.results.journal import Journal
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled
from oxinb.wording import quoted

DEFAULT_TYPES, DEFAULT_OPSETS, DEFAULT_SIZES = ("float32", "float16"), (21,), (2**12, 2**16, 2**20)
DEFAULT_SECONDS, _MOST_HUNTED = 0.1, 10**6
_OPSETS, _SIZES = range(7, NEWEST_OPSET + 1), range(2**8, 2**26 + 1)


@sparing()
def survey(
    operators: str | Iterable[str] | None = None,
    *,
    types: str | Iterable[str] = DEFAULT_TYPES,
    opsets: int | Iterable[int] = DEFAULT_OPSETS,
    sizes: int | Iterable[int] = DEFAULT_SIZES,
    provider: ProviderLike = DIRECTML,
    seconds: float = DEFAULT_SECONDS,
    resume: PathLike | None = None,
    hunt: int | None = None,
    seed: int = 0,
) -> Any:
    """Run one-operator models on DirectML and on the CPU: each operator in each type, opset and size.

    operators: ONNX's names; by default all that the survey has a recipe for.
    sizes: elements of the main input.  seconds: of timing for each side and row; slow rows take longer.
    resume: a file that keeps each finished row. Those already in it are not measured again.
    hunt: instead of a Survey, give a Hunt: this many random models from `seed`, of odd ranks, types and attributes,
        each checked against the CPU and a third opinion. It can hang a graphics driver.
    An interruption returns the rows that were finished. Without DirectML, placement is predicted.
    """
    seconds, (chosen,) = amount("seconds", seconds), labelled([provider])
    if chosen._kind != DIRECTML or chosen.target:
        raise OxinbError(f"survey() sets DirectML itself against the CPU, so its provider cannot be '{chosen.label}'.")
    if hunt is not None:
        names = _names("operators", sorted(FAMILIES) if operators is None else operators, FAMILIES)
        return run_hunt(names, whole_number("hunt", hunt, _MOST_HUNTED), as_seed(seed), chosen, resume)
    names = _names("operators", sorted(RECIPES) if operators is None else operators, RECIPES)
    kinds, versions = _names("types", types, TYPES), _numbers("opsets", opsets, _OPSETS)
    # Smallest first, so that a survey that is cut short has seen every operator.
    grid = itertools.product(_numbers("sizes", sizes, _SIZES), names, kinds, versions)
    cases = [SurveyCase(op, kind, opset, size) for size, op, kind, opset in grid]
    with progress() as report:
        report("Starting the worker", 0)
        cpu, directml = engines_for([Provider(CPU, label=CPU), replace(chosen, label=DIRECTML)])
        provenance = Provenance.of([cpu, directml])
        journal = Journal(resume, "survey", {"seconds": seconds, "provider": chosen._default_label}, provenance)
        surveyor = Surveyor(cpu, directml, seconds)
        try:
            for index, case in enumerate(cases):
                if str(case) not in journal.rows:
                    report(str(case), index / len(cases))
                    stop_if_cancelled()
                    row = surveyor.row(case)
                    journal.add(str(case), asdict(row), lasting=row.verdict is not Verdict.SKIPPED)
        except KeyboardInterrupt:
            if not any(str(case) in journal.rows for case in cases):
                raise
    rows = [SurveyRow(**journal.rows[str(case)]) for case in cases if str(case) in journal.rows]
    rows.sort(key=lambda row: (names.index(row.op), kinds.index(row.type), row.opset, row.size))
    return Survey(
        model="operator survey",
        provenance=provenance,
        provider=chosen.label,
        source=(Source.PREDICTED if directml.fell_back else Source.OBSERVED).value,
        table=table_of(SurveyRow, rows),
        _planned=len(cases),
        _why_predicted=directml.fell_back or "",
    )


def _listed(argument: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise OxinbError(f"{argument} is empty. Give at least one, or leave it out.")
    return items


def _names(argument: str, given: Any, known: Collection[str]) -> list[str]:
    spellings = {name.lower(): name for name in known}
    words = [str(each) for each in _listed(argument, given)]
    for word in words:
        if word.lower() not in spellings:
            near = [spellings[each] for each in difflib.get_close_matches(word.lower(), spellings)]
            choices = f"The nearest are {quoted(near)}" if near else f"It has {quoted(sorted(known), most=200)}"
            raise OxinbError(f"The survey has no '{word}' among its {argument}. {choices}.")
    return list(dict.fromkeys(spellings[word.lower()] for word in words))


def _numbers(argument: str, given: Any, allowed: range) -> list[int]:
    items = _listed(argument, given)
    for each in items:
        if not isinstance(each, numbers.Integral) or int(each) not in allowed:
            raise OxinbError(f"{argument} are whole numbers from {allowed[0]:,} to {allowed[-1]:,}; not {each!r}.")
    return sorted(set(map(int, items)))
