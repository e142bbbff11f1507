"""Finds the input that a value is meant for, where the user gave no name: a prompt, a picture or a sound."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import StagedGraph
from oxinb.model.inputs.files import data_sets
from oxinb.model.inputs.formats import Format, formats_in
from oxinb.model.inputs.prompts import is_chat
from oxinb.model.inputs.roles import CACHE, is_mask, says
from oxinb.model.inputs.state import state_of, token_input
from oxinb.model.inputs.tokens import is_sequence, names_a_path, takes_ids
from oxinb.paths import unquoted, user_path
from oxinb.remedies import Remedy
from oxinb.wording import quoted

_CLEARLY_A_PATH = re.compile(r"\w[/\\]|[/\\]\w")
_LIKE_A_PATH = re.compile(r"\s*$|\S*[/\\]\S*$|test_data_set")


def prompt_input(graph: ModelGraph) -> str:
    """The input that takes a prompt, which is the encoder's if there is one. Empty if there is none."""
    if isinstance(graph, StagedGraph):
        name = graph.parts[0].inputs.get(prompt_input(graph.parts[0].graph), "")
        return name if name in graph.inputs else ""
    ids = {name: each for name, each in graph.inputs.items() if each.kind == "tensor" and takes_ids(each)}
    found = token_input({name: each for name, each in ids.items() if not says(name, "decoder")}) or token_input(ids)
    is_only = len(graph.inputs) == 1 and all(
        name in ids or "string" in each.name for name, each in graph.inputs.items()
    )
    return found or (next(iter(graph.inputs)) if is_only else "")


def is_prompt(value: Any) -> bool:
    """Whether it is text, a chat, token ids, or a file or folder of them."""
    if not isinstance(value, str | os.PathLike):
        return is_chat(value) or is_sequence(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "iu")
    if isinstance(value, str) and not (names_a_path(value) or _is_like_a_path(value)):
        return True
    path = user_path(value)
    return bool(unquoted(value)) and formats_in(path) == {Format.TEXT} and not data_sets(path)


def check_unambiguous(text: str, prompt: str) -> None:
    """Refuse unnamed text that may be meant as a prompt for the input `prompt`, but would be taken for a path."""
    name, as_prompt = unquoted(text), f"To feed it as a prompt, pass {{{prompt!r}: {text!r}}}."
    if not name:
        raise OxinbError("The prompt is empty. Give some text, token ids, or a file.")
    if os.path.isdir(name):  # noqa: PTH112 - never raises
        if not _CLEARLY_A_PATH.search(name) and is_prompt(text):
            raise OxinbError(f"'{name}' is also a folder. To feed its files, pass Path({name!r}). {as_prompt}")
    elif _is_like_a_path(text) and not names_a_path(text) and not user_path(text).exists():
        raise OxinbError(f"There is no file or folder '{name}'. {as_prompt}")


def _is_like_a_path(text: str) -> bool:
    """Without an input's name a path is likelier, so a mistyped one must not pass for a prompt."""
    name = unquoted(text)
    return (bool(_LIKE_A_PATH.match(name)) and not re.search('[<"]', name)) or os.path.isdir(name)  # noqa: PTH112 - never raises


def data_input(graph: ModelGraph) -> str:
    """The input that takes a picture or a sound."""
    state = state_of(graph).carry
    names = [
        name for name, each in graph.inputs.items() if name not in state and each.name.startswith(("float", "uint8"))
    ]
    names = [name for name in names if not is_mask(name) and not says(name, CACHE)] or names
    if len(graph.inputs) > 1 and len(names) != 1:
        raise OxinbError(f"The file could go to {quoted(graph.inputs)}. {Remedy.NAME_THE_INPUT}")
    return next(iter(names or graph.inputs), "")


def for_the_encoder(graph: ModelGraph, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A name feeds every stage that has it, but a decoder starts from tokens of its own, and not from its encoder's."""
    if not isinstance(graph, StagedGraph) or "encoder_hidden_states" not in graph.parts[-1].inputs:
        return values
    encoders = {own: name for own, name in graph.parts[0].inputs.items() if name in graph.inputs}
    renamed = {name: encoders[name] for name in values if name in encoders and encoders[name] not in values}
    return {renamed.get(name, name): value for name, value in values.items()} if renamed else values
