"""Turns a prompt, as text or as chat messages, into token ids with the model's tokenizer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.state import state_of
from oxinb.model.io import companions
from oxinb.model.io.processors import using
from oxinb.wording import count, shorten

Chat = Sequence[Mapping[str, Any]]
_CONTEXT = ("context_length", "max_position_embeddings", "n_positions")


def is_chat(value: Any) -> bool:
    """Whether it is a list of messages, such as [{"role": "user", "content": "Hello"}]."""
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(each, Mapping) and isinstance(each.get("role"), str) for each in value)


def encoded(graph: ModelGraph, name: str, prompt: str | Chat, subject: str) -> tuple[list[int], str, tuple[str, ...]]:
    """The ids, how they were made, and what was cut. A text that is to be continued is never cut."""
    if (tokenizer := companions.tokenizer(graph)) is None:
        start = f" {shorten(prompt, 40)!r}" if isinstance(prompt, str) else ""
        raise OxinbError(
            f"For input '{name}', the {subject}{start} needs a tokenizer.json beside the model. "
            "Or pass token ids, as in [5, 17, 42]."
        )
    text = prompt if isinstance(prompt, str) else _in_template(tokenizer, prompt)
    if lone := re.search("[\ud800-\udfff]", text):
        raise OxinbError(
            f"The text for input '{name}' has {lone[0]!a} at position {lone.start():,}, which is no character. "
            "It was probably read in the wrong encoding."
        )

    def encode(**options: Any) -> list[int]:
        with using("tokenizer"):  # a template writes the special tokens itself
            return list(tokenizer.encode(text, add_special_tokens=isinstance(prompt, str), **options)) if text else []

    ids, cuts, config = encode(), [], companions.model_settings(graph)
    limits = [config[key] for key in _CONTEXT if isinstance(config.get(key), int) and config[key] > 0][:1]
    if state_of(graph).tokens == name:
        if limits and len(ids) > limits[0]:
            raise OxinbError(f"The {subject} has {len(ids):,} tokens, and the model takes {limits[0]:,}. Shorten it.")
    elif len(ids) > (limit := int(min([*limits, tokenizer.model_max_length or len(ids)]))):
        cuts.append(f"Of the {len(ids):,} tokens of the {subject}, only {limit:,} are fed, which is the model's limit")
        ids = encode(truncation=True, max_length=limit)
    maker = companions.vocabulary(graph) if isinstance(prompt, str) else "chat template"
    return ids, f"{subject}, as {count(len(ids), 'token')} by its {maker}", tuple(cuts)


def _in_template(tokenizer: Any, messages: Chat) -> str:
    """The model is asked for its answer, or to go on with one that is begun."""
    if not all(each.get("content") is not None or "tool_calls" in each for each in messages):
        raise OxinbError("A chat message has a role and a content, as in {'role': 'user', 'content': 'Hello'}.")
    if not tokenizer.chat_template:
        raise OxinbError("The model has no chat template, so it takes no chat messages. Pass the prompt as text.")
    is_begun = messages[-1]["role"] == "assistant"
    with using("chat template"):
        options = {"add_generation_prompt": not is_begun, "continue_final_message": is_begun}
        return str(tokenizer.apply_chat_template(list(map(dict, messages)), tokenize=False, **options))
