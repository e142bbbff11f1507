"""The errors that are the user's to fix, and the warning that oxinb issues."""


class OxinbError(Exception):
    """Base of every error that is the user's to fix. Anything else that escapes oxinb is a bug."""


class OxinbWarning(UserWarning):
    """The work was done, but not in the way that was asked."""


def missing_library(message: str) -> str:
    """The remedy, if this is Windows' message for a DLL that it lacks. That message does not say which."""
    if "DLL load failed" not in message:
        return ""
    return "Install Microsoft's Visual C++ Redistributable for x64: https://aka.ms/vs/17/release/vc_redist.x64.exe"
