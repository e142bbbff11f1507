"""What nodes can be coloured by, as a legend and each node's entry in it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from oxinb.placement.rows import REMOVED
from oxinb.results.columns import Error, FusedInto
from oxinb.runtime.providers import CPU
from oxinb.runtime.usage import MB
from oxinb.views.graph.network import Network
from oxinb.views.graph.scales import entry_for
from oxinb.views.html import cell
from oxinb.views.palette import CATEGORY_COLOURS, DEVICE_COLOURS, MUTED, RISING_COLOURS, device_colour
from oxinb.wording import shorten, size

Columns = Mapping[str, Mapping[str, float | str]]
DEVICE, REASON, ARITHMETIC = "device", "reason", "estimated arithmetic"
MEMORY = "estimated memory"
_NOT_FINITE = "#8E44E0"
_HARMLESS, _CALM = "only shapes: harmless", "#B8CCD9"
_Entry = tuple[float, str, str]  # weight, label, colour: a group takes the colour of its weightiest node


def colourings(network: Network, columns: Columns) -> list[dict[str, Any]]:
    """Each has a `title`, a `legend`, and for each placed node its `entries` in that and maybe its `values`."""
    rows = network.rows[: network.placed]
    devices = {
        each: (each != CPU, network.device_label(each), device_colour(each)) for each in {row.device for row in rows}
    }
    reasons = [_HARMLESS if row.device == CPU and not row.real_work else row.reason or None for row in rows]
    found = {
        DEVICE: _packed([devices[row.device] for row in rows]),
        REASON: _column(reasons, missing="no fallback"),
        ARITHMETIC: _column([None if math.isnan(row.flops) else row.flops for row in rows], missing="unknown"),
        MEMORY: _memory([network.placement._estimate.alive[row.id] for row in rows]),
    }
    for title, values in columns.items():
        found[title] = _column([values.get(row.id) for row in rows], missing="no value")
    return [{"title": title, **each} for title, each in found.items()]


def value_text(value: float | str) -> str:
    return "NaN" if value != value else cell(value if isinstance(value, str | bool) else float(value))


def _column(values: Sequence[float | str | None], *, missing: str) -> dict[str, Any]:
    counts = Counter(value for value in values if value is not None)
    texts = {value: value_text(value) for value in counts}
    numbers = [value for value in counts if not isinstance(value, str | bool | Error)]
    entries: dict[Any, _Entry] = {None: (-math.inf, missing, DEVICE_COLOURS[REMOVED]), **_bands(numbers)}
    entries[_HARMLESS] = (-2, _HARMLESS, _CALM)
    entries |= {value: entry_for(value) for value in counts if isinstance(value, Error | FusedInto)}
    words = (value for value, _ in counts.most_common() if value not in entries)
    for index, word in enumerate(words):  # the rarer, the weightier
        known = index < len(CATEGORY_COLOURS)
        entries[word] = (index, shorten(texts[word], 30), CATEGORY_COLOURS[index]) if known else (-1, "other", MUTED)
    shown = ["" if value is None else texts[value] for value in values]
    return {**_packed([entries[value] for value in values]), "values": shown}


def _memory(alive: Sequence[float]) -> dict[str, Any]:
    """The bytes of the tensors that are alive at each node, in equal bands up to their peak."""
    step = max(alive, default=0) / len(RISING_COLOURS) or 1
    bands = [(at, f"up to {size((at + 1) * step)}", colour) for at, colour in enumerate(RISING_COLOURS)]
    entries = [bands[min(int(amount / step), len(bands) - 1)] for amount in alive]
    return {**_packed(entries), "values": [f"{amount / MB:.3f} MB" for amount in alive]}  # so that they sort


def _bands(numbers: Sequence[float]) -> dict[float, _Entry]:
    """By magnitude, in bands of whole decades from the largest down. The lowest band takes all that is left."""
    decades = {each: math.floor(math.log10(abs(each))) for each in numbers if each and math.isfinite(each)}
    top, most = max(decades.values(), default=0) + 1, len(RISING_COLOURS)
    step = min(math.ceil((top - min(decades.values(), default=0)) / most), 3)
    bands = []
    for index, colour in enumerate(reversed(RISING_COLOURS)):
        high = top - index * step
        label = f"{_power(high - step)} to {_power(high)}" if index < most - 1 else f"under {_power(high)}"
        bands.append((most - index, label, colour))
    zero, not_finite = (0, "0", CATEGORY_COLOURS[3]), (most + 1, "NaN or infinite", _NOT_FINITE)
    found: dict[float, _Entry] = {each: not_finite if each else zero for each in numbers}
    return found | {each: bands[min((top - 1 - decade) // step, most - 1)] for each, decade in decades.items()}


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -3 <= exponent <= 3 else f"1e{exponent}"


def _packed(entries: Sequence[_Entry]) -> dict[str, Any]:
    legend = {entry: index for index, entry in enumerate(sorted(set(entries)))}
    return {"legend": [entry[1:] for entry in legend], "entries": [legend[entry] for entry in entries]}
