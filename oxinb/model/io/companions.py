"""The files that lie beside a model, or one folder up as in the hub's `onnx/`: its tokenizer and its settings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.model.io.hub import HubFile
from oxinb.paths import note_read

_CONFIGS = (
    ("genai_config.json", "model"),
    ("genai_config.json", "model", "decoder"),
    ("generation_config.json",),
    ("config.json",),
    ("config.json", "text_config"),
    ("config.json", "decoder"),
)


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
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise OxinbError(f"Cannot read the {file.name} beside the model: {error}") from error


def shares_buffer(graph: ModelGraph) -> bool:
    """Whether its genai_config.json asks for past and present in one buffer."""
    search = settings(graph, "genai_config.json").get("search")
    return isinstance(search, dict) and search.get("past_present_share_buffer") is True


def end_tokens(graph: ModelGraph) -> list[int]:
    """Generation ends with any of these. Empty if no config names one."""
    found = model_setting(graph, "eos_token_id")
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, int)]


def model_setting(graph: ModelGraph, key: str) -> Any:
    """The value in the first config that has one, in the order in which they override each other; else None."""
    for name, *path in _CONFIGS:
        found: Any = settings(graph, name)
        for step in (*path, key):
            found = found.get(step) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


def tokenizer(graph: ModelGraph) -> Any:
    """None if there is none."""
    if (file := companion(graph, "tokenizer.json")) is None:
        return None
    from tokenizers import Tokenizer

    try:
        found: Any = Tokenizer.from_str(file.read_text("utf-8-sig"))
        if not hasattr(found, "compile"):  # before tokenizers 1.0, which transformers does not allow
            found.no_padding()
            return found
        found.padding = None
        return found.compile()
    except Exception as error:  # those versions raise nothing narrower
        raise OxinbError(f"Cannot read the tokenizer '{file}': {error}") from error


def decode(graph: ModelGraph, ids: Sequence[int], *, special: bool = False) -> str | None:
    """The text of the tokens, with those such as the end token if `special`. None if there is no tokenizer."""
    words = tokenizer(graph)
    return words and str(words.decode(list(map(int, ids)), skip_special_tokens=not special))


def start_tokens(graph: ModelGraph) -> list[int]:
    """What generation begins with. Where Whisper leaves the language open, it is English."""
    config = settings(graph, "generation_config.json")
    try:
        first = config.get("decoder_start_token_id", config.get("bos_token_id"))
        forced = [token for _, token in config.get("forced_decoder_ids") or ()]
        english = config.get("lang_to_id", {}).get("<|en|>")
        plain = None if config.get("return_timestamps") else config.get("no_timestamps_token_id")
        tokens = [first, *(english if each is None else each for each in forced), *[plain] * (plain not in forced)]
        return [] if first is None else [int(each) for each in tokens if each is not None]
    except (ValueError, TypeError, AttributeError) as error:
        raise OxinbError(f"The generation_config.json beside the model has no usable start tokens: {error}") from error
