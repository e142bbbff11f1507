"""MiniLM and SmolLM2 with int8 and int4 weights, on DirectML, against the float32 originals on the CPU."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

import oxinb
from oxinb.graph.values import Array
from oxinb.model.model import graph_of
from oxinb.rewrites.packed_weights import packable, with_packed
from oxinb.runtime.usage import usage_of
from scripts.public_models import PUBLIC_MODELS, ExportedModel

Feeds = dict[str, Array]
Row = dict[str, str]
_SMOLLM2 = ExportedModel("smollm2", ("torch==2.13.0", "transformers==4.57.6", "optimum-onnx==0.1.0"))
_TOKENIZERS = {"MiniLM": "Xenova/all-MiniLM-L6-v2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_SHOWN = 4  # of the sentences, to advice. The others measure what it chose
# Written for this, so that no model knows it by heart.
_SENTENCES = (
    "The ferry to the island leaves twice a day in summer, and only on Tuesdays once the storms begin.",
    "Most of the passengers are farmers who have sold their sheep on the mainland and want to be home before dark.",
    "Nobody remembers who built the harbour wall, although the parish register mentions repairs in 1782.",
    "A young engineer arrived last spring to measure how quickly the cliffs were falling into the sea.",
    "She found that the northern shore loses about forty centimetres a year, which is more than anyone had feared.",
    "Her report recommended moving the school, the post office and eleven houses to higher ground.",
    "At the public meeting, the baker asked whether the government would pay for a new oven.",
    "The answer was so long and so careful that half of the audience went outside to smoke.",
    "Meanwhile the children had discovered that the landslides uncover fossils, and were selling them to tourists.",
    "One of these turned out to be the jaw of a reptile that no museum had ever described.",
    "Scientists now come from all over the world, and the hotel has ordered its first coffee machine.",
    "If the money from their visits lasts another decade, the village may be able to afford the move by itself.",
)


def _tokenizer(name: str) -> Any:
    return importlib.import_module("transformers").AutoTokenizer.from_pretrained(_TOKENIZERS[name])


def _sentences(texts: tuple[str, ...]) -> Feeds:
    rows = _tokenizer("MiniLM")(list(texts), padding=True)
    ids, mask = np.array(rows["input_ids"], np.int64), np.array(rows["attention_mask"], np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _prompt(model: oxinb.Model) -> Feeds:
    """The whole text in one call, which gives the logits of every step."""
    ids = np.array([_tokenizer("SmolLM2").encode(" ".join(_SENTENCES))], np.int64)
    caches = (name for name in graph_of(model).inputs if name.startswith("past"))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    return feeds | dict.fromkeys(caches, np.zeros((1, 3, 0, 64), np.float32))


def _cosines(wanted: Array, got: Array) -> Array:
    return np.asarray((wanted * got).sum(-1) / np.linalg.norm(wanted, axis=-1) / np.linalg.norm(got, axis=-1))


def _of_embeddings(wanted: Array, got: Array, feeds: Feeds) -> Row:
    mask = feeds["attention_mask"][..., None]
    return {"Cosine": f"{_cosines((wanted * mask).sum(1), (got * mask).sum(1)).min():.4f}"}


def _of_logits(wanted: Array, got: Array, _: Feeds) -> Row:
    same, cosine = wanted.argmax(-1) == got.argmax(-1), _cosines(wanted.ravel(), got.ravel())
    return {"Cosine": f"{cosine:.4f}", f"Same best token, over {same.size} steps": f"{same.mean():.1%}"}


def _figures(
    original: oxinb.Model, changed: dict[str, Any], feeds: Feeds, agreement: Callable[[Array, Array, Feeds], Row]
) -> dict[str, Row]:
    output, size = next(iter(graph_of(original).outputs)), original.to_proto().ByteSize()
    with oxinb.Session(original, "cpu") as session:
        wanted = session.run(feeds)[output].astype(np.float64)
    figures = {}
    for name, model in changed.items():
        with oxinb.Session(model, getattr(model, "provider", "directml"), fallback=False) as session:
            got, usage = session.run(feeds)[output], usage_of(session._runner().session)
        figures[name] = {"Share of the file": f"{model.to_proto().ByteSize() / size:.1%}"}
        figures[name] |= agreement(wanted, got, feeds) | {"GPU MB": f"{usage.gpu_mb:.0f}" if usage else ""}
    return figures


def _in_each_width(model: oxinb.Model) -> dict[str, oxinb.Model]:
    """With every weight in 8 or 4 bits, as advice first tries it, whether or not that passes its check."""
    graph = graph_of(model)
    packed = {f"int{bits}": with_packed(graph, dict.fromkeys(packable(graph), bits)) for bits in (8, 4)}
    return {"float32": model} | {name: oxinb.load(proto) for name, proto in packed.items()}


def minilm() -> dict[str, Row]:
    model = oxinb.load(PUBLIC_MODELS["minilm"].fetch())
    inputs = _sentences(_SENTENCES[:_SHOWN])
    best = oxinb.advise(model, allow=("int8",), goal="memory", inputs=inputs, trials=1).best
    changed = _in_each_width(model) | {f"advice ({' + '.join(best.fixes)})": best}
    return _figures(model, changed, _sentences(_SENTENCES[_SHOWN:]), _of_embeddings)


def smollm2() -> dict[str, Row]:
    model = oxinb.load(_SMOLLM2.fetch())
    return _figures(model, _in_each_width(model), _prompt(model), _of_logits)


def measure() -> dict[str, Any]:
    models = {"MiniLM": minilm(), "SmolLM2": smollm2()}
    return {f"{model}, {name}": row for model, rows in models.items() for name, row in rows.items()}
