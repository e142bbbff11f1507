"""Reads a result's findings by their kind, so that tests do not depend on wording."""

from oxinb.results.findings import ordered


def kinds(result):
    """In the order of the summary."""
    return [each.kind for each in ordered(result._findings())]


def said(result, kind):
    """The text of all its findings of this kind. Empty if it has none."""
    return "\n".join(each.text for each in ordered(result._findings()) if each.kind is kind)
