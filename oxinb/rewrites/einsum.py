"""Writes an Einsum with every axis named, and with two inputs at a time."""

from collections import Counter
from string import ascii_letters

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _explicit_terms(site: Site) -> tuple[list[str], str] | None:
    """Spell out the equation: the inputs' terms and the result's, with letters in place of any ellipsis.

    None where an ellipsis stands for an unknown number of axes.
    """
    equation = site.get("equation", "").replace(" ", "")
    left, arrow, result = equation.partition("->")
    if not arrow:
        once = sorted(letter for letter, times in Counter(left).items() if times == 1 and letter.isalpha())
        result = "".join(["...", *once] if "..." in left else once)
    terms, spare = left.split(","), "".join(letter for letter in ascii_letters if letter not in equation)
    if any("..." in term and site.input(at).dims is None for at, term in enumerate(terms)):
        return None
    counts = [site.rank(at) - len(term) + 3 if "..." in term else 0 for at, term in enumerate(terms)]
    batch = spare[: max(counts)]
    named = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, counts, strict=True)]
    return named, result.replace("...", batch)


def _add_einsum(patch: Patch, values: list[str], terms: list[str], result: str, to: str = "") -> str:
    if terms[1:] == terms[:1]:  # DirectML can crash on a sum of products over the same axes
        values, terms = [patch.add("Mul", *values)], terms[:1]
    return patch.add("Einsum", *values, to=to, equation=f"{','.join(terms)}->{result}")


def _replacement(patch: Patch) -> None:
    if (found := _explicit_terms(patch.site)) is None:
        return
    (terms, result), values = found, list(patch.site.node.input)
    while len(terms) > 2:
        later = "".join([result, *terms[2:]])
        kept = "".join(letter for letter in dict.fromkeys(terms[0] + terms[1]) if letter in later)
        values[:2], terms[:2] = [_add_einsum(patch, values[:2], terms[:2], kept)], [kept]
    _add_einsum(patch, values, terms, result, patch.site.node.output[0])


RULE = Rule("plain-einsum", "Einsum", _replacement, "Write Einsum without '...', and with two inputs at a time ({}).")
