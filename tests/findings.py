"""Reads a result's findings by their kind, so that tests do not depend on wording."""


def kinds(result):
    """In the order of the summary."""
    return [each.kind for each in result._ordered_findings()]


def said(result, kind):
    """The text of all its findings of this kind. Empty if it has none."""
    return "\n".join(each.text for each in result._ordered_findings() if each.kind is kind)
