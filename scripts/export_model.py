"""`python export_model.py NAME FILE` exports a test model, in an environment of its own."""

import importlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any


def _need(name: str) -> Any:
    return importlib.import_module(name)


def forest(file: str) -> None:
    data, labels = _need("sklearn.datasets").load_digits(return_X_y=True)
    steps = (
        _need("sklearn.preprocessing").StandardScaler(),
        _need("sklearn.ensemble").RandomForestClassifier(20, random_state=0),
    )
    pipeline = _need("sklearn.pipeline").make_pipeline(*steps).fit(data, labels)
    Path(file).write_bytes(_need("skl2onnx").to_onnx(pipeline, data[:1].astype("float32")).SerializeToString())


def distilgpt2(file: str) -> None:
    torch, transformers = _need("torch"), _need("transformers")
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager").eval()

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        out = model(ids, attention_mask=mask, position_ids=positions, past_key_values=pairs, use_cache=True)
        return out.logits, *(each for pair in out.past_key_values for each in pair)

    wrapper = torch.nn.Sequential(model)
    wrapper.forward = forward
    parts = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    axes = {
        "input_ids": {0: "batch_size", 1: "sequence_length"},
        "attention_mask": {0: "batch_size", 1: "past_sequence_length + 1"},
        "position_ids": {0: "batch_size", 1: "sequence_length"},
        **{f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts},
    }
    ids = torch.ones(2, 3, dtype=torch.long)
    example = ids, torch.ones(2, 8, dtype=torch.long), ids.clone(), *(torch.zeros(2, 12, 5, 64) for _ in parts)
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    torch.onnx.export(
        wrapper,
        example,
        file,
        input_names=list(axes),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def smollm2(file: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export = _need("optimum.exporters.onnx").main_export
        export("HuggingFaceTB/SmolLM2-135M-Instruct", folder, "text-generation-with-past", do_validation=False)
        shutil.copyfile(Path(folder, "model.onnx"), file)


def _export_plain(model: Any, example: dict[str, Any], output: str, axes: dict[int, str], file: str) -> None:
    """Export a model with one input, of which `axes` are dynamic."""
    ((name, value),) = example.items()
    names = {"input_names": [name], "output_names": [output], "dynamic_axes": {name: axes, output: {0: axes[0]}}}
    _need("torch").onnx.export(model.eval(), value, file, opset_version=17, dynamo=False, **names)


def resnet50(file: str) -> None:
    model = _need("transformers").ResNetForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False)
    _export_plain(model, {"pixel_values": _need("torch").zeros(2, 3, 224, 224)}, "logits", {0: "batch_size"}, file)


def dinov2(file: str) -> None:
    model = _need("transformers").AutoModel.from_pretrained("facebook/dinov2-small")
    _export_plain(model, {"pixel_values": _need("torch").zeros(2, 3, 224, 224)}, "hidden", {0: "batch_size"}, file)


def wav2vec2(file: str) -> None:
    model = _need("transformers").AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    axes = {0: "batch_size", 1: "sequence_length"}
    _export_plain(model, {"input_values": _need("torch").zeros(2, 16000)}, "logits", axes, file)


if __name__ == "__main__":
    exporters = (forest, distilgpt2, smollm2, resnet50, dinov2, wav2vec2)
    {export.__name__: export for export in exporters}[sys.argv[1]](sys.argv[2])
