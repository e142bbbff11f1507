"""The files that lie beside a model, or one folder up as in the hub's `onnx/`: its tokenizer and its settings."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.model.io import processors
from oxinb.model.io.hub import HubFile
from oxinb.paths import note_read

SOUND, PICTURE = ("feature_extractor", "audio_processor"), ("image_processor",)  # sections of processor_config.json
_PREPROCESSOR, _PROCESSOR = "preprocessor_config.json", "processor_config.json"
_CONFIGS = {  # with the sections that are read, in the order in which they override each other
    "genai_config.json": (("model",), ("model", "decoder")),
    "generation_config.json": ((),),
    "config.json": ((), ("text_config",), ("decoder",)),
}
_TOKENIZER = "tokenizer.json"
_VOCABULARIES = ("vocab.txt", "vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_WITH_A_VOCABULARY = ("config.json", "merges.txt", "added_tokens.json", "source.spm", "target.spm")
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")


def companion(graph: ModelGraph, name: str) -> Path | None:
    """A pipeline's are those of its last stage."""
    graph = graphs_in(graph)[-1]
    if graph.origin.startswith("hf://"):
        model = HubFile.at(graph.origin)
        return model.beside(name).find() or model.beside(f"../{name}").find()
    folder = Path(graph.origin).parent
    folders = [folder, *[folder.parent] * (folder.name == "onnx")] if graph.origin else []
    if file := next((each / name for each in folders if (each / name).is_file()), None):
        note_read(file)
    return file


def settings(graph: ModelGraph, name: str) -> dict[str, Any]:
    """Those of a JSON file; empty if there is none."""
    return read_settings(file) if (file := companion(graph, name)) else {}


def read_settings(file: Path) -> dict[str, Any]:
    """Empty, with a warning, for a file that cannot be read: the model itself may not need it."""
    try:
        return _parsed(file)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        warnings.warn(f"The model's {file.name} cannot be read, and is ignored: {error}", OxinbWarning, 1)
        return {}


def _parsed(file: Path) -> dict[str, Any]:
    return {**json.loads(file.read_bytes())}


def model_settings(graph: ModelGraph) -> dict[str, Any]:
    """Those of genai_config.json, generation_config.json and config.json, of which the first that has one counts."""
    merged: dict[str, Any] = {}
    for name, sections in _CONFIGS.items():
        whole = settings(graph, name)
        for path in sections:
            found = whole
            for step in path:
                found = found[step] if isinstance(found.get(step), dict) else {}
            merged = {key: value for key, value in found.items() if value is not None} | merged
    return merged


def model_setting(graph: ModelGraph, key: str) -> Any:
    """None if no config has it."""
    return model_settings(graph).get(key)


def shares_buffer(graph: ModelGraph) -> bool:
    """Whether its genai_config.json asks for past and present in one buffer."""
    search = settings(graph, "genai_config.json").get("search")
    return isinstance(search, dict) and search.get("past_present_share_buffer") is True


def end_tokens(graph: ModelGraph) -> list[int]:
    """Generation ends with any of these. Empty if no config names one."""
    found = model_setting(graph, "eos_token_id")
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, int)]


def start_tokens(graph: ModelGraph) -> list[int]:
    """What generation begins with: the start token, and those that the configs force after it."""
    config = model_settings(graph)
    try:
        if (first := config.get("decoder_start_token_id", config.get("bos_token_id"))) is None:
            return []
        forced = [token for _, token in config.get("forced_decoder_ids", ())] or [config.get("forced_bos_token_id")]
        if "no_timestamps_token_id" in config or "lang_to_id" in config:
            forced = _whisper_prompt(config, forced)
        return [int(each) for each in (first, *forced) if each is not None]
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise OxinbError(f"The model's generation_config.json has no usable start tokens: {error!r}") from error


def _whisper_prompt(config: dict[str, Any], forced: list[int | None]) -> list[int | None]:
    """The language, the task, and whether there are timestamps. By default it transcribes English."""
    plain = None if config.get("return_timestamps") else config.get("no_timestamps_token_id")
    languages, tasks = config.get("lang_to_id", {}), config.get("task_to_id", {})
    if not languages or config.get("is_multilingual") is False:
        return [*(each for each in forced if each != config.get("no_timestamps_token_id")), plain]
    language = next((each for each in forced if each in languages.values()), languages.get("<|en|>"))
    task = next((each for each in forced if each in tasks.values()), tasks.get("transcribe", [*forced, None][1]))
    if name := config.get("language", "").lower().strip("<|>"):
        with processors.using("generation_config.json"):
            from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE
        language = languages[f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"]
    return [language, tasks[config["task"]] if "task" in config else task, plain]


def vocabulary(graph: ModelGraph) -> str | None:
    """The name of the tokenizer's main file; None if there is no tokenizer."""
    return next((name for name in (_TOKENIZER, *_VOCABULARIES) if companion(graph, name)), None)


def tokenizer(graph: ModelGraph) -> Any:
    """One of transformers; None if there is none. A tokenizer.json is complete, so it needs no class of its own."""
    if (main := vocabulary(graph)) is None:
        return None
    names = (main, *_TOKENIZER_SETTINGS, *(() if main == _TOKENIZER else _WITH_A_VOCABULARY))
    files = {name: file for name in names if (file := companion(graph, name))}
    with processors.using(f"tokenizer ({', '.join(files)})"):
        return processors.load("PreTrainedTokenizerFast" if main == _TOKENIZER else "AutoTokenizer", files)


def decode(graph: ModelGraph, ids: Sequence[int], *, special: bool = False) -> str | None:
    """The text of the tokens, with those such as the end token if `special`. None without a usable tokenizer."""
    try:
        with processors.using("tokenizer"):
            words = tokenizer(graph)
            return None if words is None else str(words.decode(list(map(int, ids)), skip_special_tokens=not special))
    except processors.UnusableConfig as error:  # the ids are still right
        warnings.warn(f"{error}. So tokens are not shown as text.", OxinbWarning, 1)
        return None


def preprocessing(graph: ModelGraph, sections: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The file that says how a SOUND or a PICTURE is prepared, and its settings. They are empty if there is none."""
    whole = settings(graph, _PROCESSOR)
    if section := next((whole[each] for each in sections if isinstance(whole.get(each), dict)), None):
        return _PROCESSOR, section
    if file := companion(graph, _PREPROCESSOR):
        with processors.using(_PREPROCESSOR):
            return _PREPROCESSOR, _parsed(file)
    return _PROCESSOR, whole if sections == SOUND and "sampling_rate" in whole else {}


def preprocessor(graph: ModelGraph, class_name: str, own: dict[str, Any]) -> Any:
    """Make one of transformers with the settings of `preprocessing`. Call it within `processors.using`."""
    config = {name: value for name, value in settings(graph, "config.json").items() if name == "model_type"}
    return processors.load(class_name, {_PREPROCESSOR: own, "config.json": config})
