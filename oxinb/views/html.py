"""The templates' environment. Everything is escaped unless a template says otherwise."""

import math
from typing import Any

import jinja2
import numpy as np

from oxinb.wording import shorten


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return shorten(", ".join(map(str, value)) if isinstance(value, list) else str(value), 400)


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("oxinb.views"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters["cell"] = cell
