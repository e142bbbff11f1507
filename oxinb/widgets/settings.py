"""What the explorer's controls say, and how typed text changes that."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from oxinb.analyses.compare.sounds import HIGHEST_RATE
from oxinb.errors import OxinbError
from oxinb.model.inputs.sizes import Shapes
from oxinb.paths import unquoted
from oxinb.runtime.providers import AT_RUN_TIME, DIRECTML, LEVELS, MOST_POSITIONS
from oxinb.widgets.calls import Named
from oxinb.wording import shorten

DROPPED = "dropped"
LISTS: dict[str, dict[str, Any]] = {
    "fusion": {"on": True, "at run time": AT_RUN_TIME, "off": False},
    "optimization": {each: each for each in LEVELS},
    "threads": {"auto": None} | {str(each): each for each in (1, 2, 4, 8, 16, 32)},
    "tolerance": {"default": None} | {f"1e{power}": float(f"1e{power}") for power in range(-9, 1)},
    "metric": {
        "the tolerance": None,
        "top-1 answers": "top1",
        "cosine": "cosine",
        "PSNR": "psnr",
        "spectrum": "spectrum",
    },
    "goal": {"speed": None, "memory": "memory"},
    "outputs": {"as it is": None, "the best class": "classes", "an 8-bit picture": "picture", "not needed": DROPPED},
    "order": {"RGB": "rgb", "BGR": "bgr"},
    "language": {"Python": "python", "C#": "csharp", "C++": "cpp"},
}
_RIVALS = {"prompt": "inputs", "inputs": "prompt"}  # one replaces the other
_LARGEST, _MOST_STEPS, _MOST_SECONDS = 2**31 - 1, 10_000, 3600


@dataclass(frozen=True)
class Settings:
    """`shapes` holds only what the user has asked for, so that oxinb stays free to choose the rest.

    inputs, into: a path or text, and the input that takes it. given: the inputs that came from Python.
    prompt: text for a language model, in place of `inputs`; with `chat`, the user's message. rate: of a sound.
    over, points: what a sweep varies. outputs: those that advice reduces or drops. allowed_length: of its cache.
    """

    provider: str = DIRECTML
    target: str = ""
    fusion: Any = True
    pin: bool = False
    optimization: str = "all"
    threads: int | None = None
    max_length: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    on_cpu: frozenset[str] = frozenset()
    shapes: Shapes = field(default_factory=dict)
    inputs: str = ""
    into: str = ""
    prompt: str = ""
    chat: bool = False
    rate: int | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    order: str = "rgb"
    given: Named | None = None
    steps: int | None = None
    seconds: float = 2
    tolerance: float | None = None
    metric: str | None = None
    isolated: bool = False
    over: str = ""
    points: tuple[int, ...] = ()
    goal: str | None = None
    allowed_length: int | None = None
    allow: frozenset[str] = frozenset()
    outputs: Mapping[str, str] = field(default_factory=dict)
    language: str = "python"
    folder: str = ""

    def typed(self, name: str, text: str, item: str = "") -> "Settings":
        """`item` is the member or the key that the control stands for. Raises a sentence for text that will not do."""
        now = getattr(self, name)
        value: Any = text == "true"
        if isinstance(now, frozenset):
            value = now | {item} if value else now - {item}
        elif name == "outputs":
            value = {key: each for key, each in {**now, item: LISTS[name][text]}.items() if each}
        elif not isinstance(now, bool) or name in LISTS:
            value = LISTS[name][text] if name in LISTS else _READERS.get(name, unquoted)(text.strip())
        if name == "prompt" and value:  # a space at either end changes the tokens
            value = text
        given_way: dict[str, Any] = {_RIVALS[name]: ""} if value and name in _RIVALS else {}
        return replace(self, **{name: value}, **given_way)

    def text(self, name: str, item: str = "") -> str:
        """As its control shows it."""
        value = getattr(self, name).get(item) if item else getattr(self, name)
        if name in LISTS:
            return next((text for text, each in LISTS[name].items() if each == value), str(value))
        numbers = value if isinstance(value, tuple) else [value] if isinstance(value, int | float) else ()
        return ", ".join(f"{each:.10g}" for each in numbers) or (value if isinstance(value, str) else "")

    def for_another_model(self) -> "Settings":
        return Settings(self.provider).with_habits_of(self)

    def with_habits_of(self, other: "Settings") -> "Settings":
        """With the other's settings that belong to the user rather than to a model."""
        return replace(self, seconds=other.seconds, language=other.language, folder=other.folder)


def _whole(what: str, least: int, most: int, text: str) -> int:
    if not (re.fullmatch(r"\d{1,10}", text := text.strip()) and least <= int(text) <= most):
        up_to = f" to {most:,}" if most < _LARGEST else " up"
        raise OxinbError(f"{what} is a whole number from {least}{up_to}, not '{shorten(text, 30)}'.")
    return int(text)


def read_size(label: str, least: int, text: str) -> int:
    return _whole(f"The size '{shorten(label, 30)}'", least, _LARGEST, text)


def _parts(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)


def _numbers(what: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _parts(text)))
    except ValueError:
        numbers = (math.nan,)
    if len(numbers) not in (0, 1, 3, 4) or re.search(r"(?<![\d.])0,\d", text) or not all(map(math.isfinite, numbers)):
        raise OxinbError(
            f"{what} is one number or one a channel, such as 0.485, 0.456, 0.406; not '{shorten(text, 30)}'."
        )
    return numbers


def _seconds(text: str) -> float:
    if not (re.fullmatch(r"\d*[.,]?\d+", text) and 0.1 <= (seconds := float(text.replace(",", "."))) <= _MOST_SECONDS):
        raise OxinbError(f"Seconds is a number from 0.1 to {_MOST_SECONDS:,}, not '{shorten(text, 30)}'.")
    return seconds


def _length(text: str) -> int | None:
    return _whole("The cache's length", 1, MOST_POSITIONS, text) if text else None


_READERS: dict[str, Callable[[str], Any]] = {
    "seconds": _seconds,
    "steps": lambda text: _whole("Steps", 1, _MOST_STEPS, text) if text else None,
    "max_length": _length,
    "allowed_length": _length,
    "rate": lambda text: _whole("The sample rate", 1, HIGHEST_RATE, text) if text else None,
    "prompt": str,
    "mean": partial(_numbers, "Mean"),
    "std": partial(_numbers, "Std"),
    "points": lambda text: tuple(_whole("Each size, as in 1, 4, 16,", 1, _LARGEST, e) for e in _parts(text)),
    "into": str,
    "over": str,
}
