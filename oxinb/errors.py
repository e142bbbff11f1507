"""The errors that are the user's to fix, and the warning that oxinb issues."""


class OxinbError(Exception):
    """Base of every error that is the user's to fix. Anything else that escapes oxinb is a bug."""


class OxinbWarning(UserWarning):
    """The work was done, but not in the way that was asked."""
