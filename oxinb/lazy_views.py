"""The one door from models and results to the views, which lie above them and import them.

A view is imported when it is first called, so that `import oxinb` loads no drawing library.
"""

import pkgutil
from typing import Any


def view(name: str) -> Any:
    """A function of `oxinb.views`, such as "charts.latency.plot_latency"."""
    module, _, function = name.rpartition(".")
    return pkgutil.resolve_name(f"oxinb.views.{module}:{function}")
