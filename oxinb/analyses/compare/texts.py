"""What each provider writes by itself, and where the texts part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oxinb.results.findings import Finding, Kind
from oxinb.wording import as_subject, count, listing, printable

MARK = ">>>"
_MOST_SHOWN = 1500  # characters


@dataclass(frozen=True)
class Text:
    """`ended` says that the last of the `tokens` is an end token."""

    provider: str
    text: str
    tokens: tuple[int, ...]
    ended: bool


@dataclass(frozen=True)
class TextRow:
    """`first_difference` is the step at which its token is first another than the reference's."""

    provider: str
    text: str
    tokens: int
    ended: bool
    first_difference: float


def first_difference(reference: Text, other: Text) -> int | None:
    step = _in_common(reference.tokens, other.tokens)
    return step if step < min(len(reference.tokens), len(other.tokens)) else None


def _in_common(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the start that both have."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def text_rows(texts: Sequence[Text]) -> Iterator[TextRow]:
    for each in texts:
        step = first_difference(texts[0], each)
        yield TextRow(each.provider, each.text, len(each.tokens), each.ended, float("nan" if step is None else step))


def findings(texts: Sequence[Text]) -> Iterator[Finding]:
    """The reference's text first. Providers with the same tokens share a line."""
    if not texts:
        return
    reference = texts[0]
    steps = {each: step for each in texts if (step := first_difference(reference, each)) is not None}
    agreed = {each: _in_common(reference.text, each.text) for each in steps}
    for tokens in dict.fromkeys(each.tokens for each in texts):
        own, *same = [each for each in texts if each.tokens == tokens]
        writers = listing(as_subject(each.provider) for each in (own, *same)) + (" write" if same else " writes")
        how = f", and {'differ' if same else 'differs'} from step {steps[own]:,} on, at {MARK}" if own in steps else ""
        mark = min(agreed.values(), default=None) if own is reference else agreed.get(own)
        length = f"{'the same ' if same else ''}{count(len(tokens), 'token')}"
        yield Finding(Kind.TEXT, f"{writers} {length}{how}: {_shown(own, mark)}")


def _shown(written: Text, mark: int | None) -> str:
    """On one line. Of a long text, the part around the mark."""
    start = max((mark or 0) - _MOST_SHOWN // 2, 0)
    text = written.text if mark is None else f"{written.text[:mark]}{MARK}{written.text[mark:]}"
    is_cut = not written.ended or len(text) > start + _MOST_SHOWN
    line = printable(text[start : start + _MOST_SHOWN]).replace("\n", "\\n")
    line = line.translate({0x2028: "\\u2028", 0x2029: "\\u2029"})
    return f'"{"…" if start else ""}{line}{"…" if is_cut else ""}"'
