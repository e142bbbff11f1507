"""Chooses, among the ONNX files of a folder, those that make up its model."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oxinb.errors import OxinbError
from oxinb.wording import quoted

ENCODER, DECODER, MODEL = "encoder", "decoder", "model"
_VARIANT = re.compile(
    r"(.+?)((?:[._-](?:b?fp?\d\d|q?u?int\d|q\d(?:f16)?|bnb4|quant(?:ized)?|O[1-4]|opt(?:imized)?)(?:[._-].*)?)?)\.onnx",
    re.IGNORECASE,
)
# A decoder's files, best first: a cache makes each token cost one position's work.
_DECODERS = (
    {DECODER: "decoder_model_merged"},
    {DECODER: "decoder_model", "decoder_with_past": "decoder_with_past_model"},
    {DECODER: "decoder_with_past_model"},
    {DECODER: "decoder_model"},
    {DECODER: "decoder", "decoder_with_past": "decoder_with_past"},
    {DECODER: "decoder"},
)
_ENCODERS = ("encoder_model", "encoder")
_CONFIGS = {"config.json", "genai_config.json"}

Stages = dict[str, str]


@dataclass(frozen=True)
class Layout:
    """stages: the file of each, by its path in the folder.  others: the models that were passed over."""

    stages: Stages
    others: tuple[str, ...]

    @property
    def files(self) -> list[str]:
        return list(self.stages.values())

    @property
    def notes(self) -> list[str]:
        chosen = f"Of the folder's models, oxinb chose {quoted(self.files)}. It also has {quoted(self.others)}."
        return [chosen] if self.others else []


def home_of(files: Sequence[str]) -> str:
    """The subfolder that has the models: the folder itself, onnx/, or the only one that has any."""
    homes = {posixpath.dirname(each) for each in models_among(files)}
    return next((each for each in ("", "onnx") if each in homes), homes.pop() if len(homes) == 1 else "")


def models_among(files: Sequence[str]) -> list[str]:
    """Without hidden files, such as the '._model.onnx' that macOS leaves on a shared drive."""
    return sorted(each for each in files if each.lower().endswith(".onnx") and "/." not in f"/{each}")


def choose(folder: str, files: Sequence[str], genai_config: Mapping[str, Any]) -> Layout:
    """files: the paths in the folder, with "/" between their parts."""
    home, every = home_of(files), models_among(files)
    models = [each for each in every if posixpath.dirname(each) == home]
    is_exported = any(posixpath.basename(each) in _CONFIGS for each in files)
    stages = _named_in(genai_config, home, models) or _by_file_names(folder, models, is_exported)
    if not stages and {"generator.json", "step.onnx"} <= set(files):
        raise OxinbError(
            f"'{folder}' is a generator that advice has saved, with a cache of fixed length. Generate with its run.py. "
            "In oxinb, load the original model, and run it on a Provider with max_length."
        )
    if not stages:
        raise unrelated(folder, models or every)
    return Layout(stages, tuple(each for each in models if each not in stages.values()))


def unrelated(folder: str, models: Sequence[str]) -> OxinbError:
    if not models:
        return OxinbError(f"'{folder}' is a folder with no .onnx file. Export the model to ONNX, or name its file.")
    return OxinbError(f"'{folder}' is a folder. Name one of its models: {quoted(models)}.")


def _named_in(genai_config: Mapping[str, Any], home: str, models: Sequence[str]) -> Stages:
    try:
        parts = genai_config[MODEL]
        named = {role: posixpath.join(home, parts[role]["filename"]) for role in (ENCODER, DECODER) if role in parts}
    except (LookupError, TypeError):
        return {}
    return named if set(named.values()) <= set(models) else {}


def _by_file_names(folder: str, models: Sequence[str], is_exported: bool) -> Stages:
    """The variant without a suffix, or else the only one."""
    variants: dict[str, dict[str, str]] = {}
    for file in models:
        if found := _VARIANT.fullmatch(posixpath.basename(file)):
            variants.setdefault(found[2], {})[found[1]] = file
    names = {name for each in variants.values() for name in each}
    whole = {suffix: stages for suffix, each in variants.items() if (stages := _stages(each, names, is_exported))}
    if len(whole) > 1 and "" not in whole:
        is_pair = len(next(iter(whole.values()))) > 1
        how = "Join two of them, as in oxinb.Pipeline({'encoder': ..., 'decoder': ...})" if is_pair else "Name one"
        raise OxinbError(f"'{folder}' has several variants of its model. {how}: {quoted(models, most=30)}.")
    if not whole and len(names) == len(models):  # each part in a variant of its own
        return _stages({name: file for each in variants.values() for name, file in each.items()}, names, is_exported)
    return whole.get("") or next(iter(whole.values()), {})


def _stages(files: Mapping[str, str], names: set[str], is_exported: bool) -> Stages:
    """files: one variant's, by their names without its suffix.  names: those of all variants."""
    if len(names) == 1:
        return {MODEL: next(iter(files.values()))}
    if not is_exported and not names <= {*_ENCODERS, *(name for form in _DECODERS for name in form.values())}:
        return {}
    form = next((each for each in _DECODERS if set(each.values()) <= files.keys()), {})
    decoder = {stage: files[name] for stage, name in form.items()}
    if names.intersection(_ENCODERS):
        encoder = next((files[name] for name in _ENCODERS if name in files), "")
        return {ENCODER: encoder, **decoder} if encoder and decoder else {}
    return decoder or ({MODEL: files[MODEL]} if MODEL in files else {})
