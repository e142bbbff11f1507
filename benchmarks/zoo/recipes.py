"""The usual recipes, made with ONNX Runtime's own tools: pinning, float16, and the transformer optimiser."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import onnxruntime
from onnx import ModelProto, helper

from oxinb.graph import walk
from oxinb.graph.values import Shape

_FAMILIES = {"vit": "vit", "bert": "bert", "unet": "unet", "segformer": "vit"}  # the optimiser's model types


def recipes(file: Path, shapes: Mapping[str, Shape], folder: Path) -> Iterator[tuple[str, Path]]:
    """Write each recipe's model into the folder, and yield its name and file."""
    from onnxruntime.transformers import fusion_options, onnx_model, optimizer

    def halved(name: str, model: onnx_model.OnnxModel) -> tuple[str, Path]:
        _cured(model.model)
        model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
        model.topological_sort()
        onnx.save(model.model, path := folder / f"{name}.onnx")
        return name, path

    pinned = folded(_pinned(_cured(onnx.load(file)), shapes), path := folder / "pin.onnx")
    yield "pin", path
    yield halved("pin and float16", onnx_model.OnnxModel(pinned))
    if family := _FAMILIES.get(file.stem):
        options = fusion_options.FusionOptions(family)
        if family == "unet":  # as Olive's DirectML example sets them
            options.enable_nhwc_conv = options.enable_skip_group_norm = options.group_norm_channels_last = False
            options.enable_bias_splitgelu = options.enable_bias_add = False
            options.use_multi_head_attention = True
        try:
            fused = optimizer.optimize_model(str(file), family, 0, 0, options, opt_level=0)
        except TypeError as error:  # its patterns for a UNet do not work with recent numpy
            print(f"The optimiser failed on {file.stem}: {error}")
            return
        _pinned(fused.model, shapes)
        yield halved("optimiser", fused)


def _cured(model: ModelProto) -> ModelProto:
    """Mend, in place, what DirectML refuses or leaves to the CPU in the files of PyTorch's default exporter."""
    for node in model.graph.node:
        walk.remove_named(node.attribute, ["allowzero"])
        if node.op_type == "Gelu":
            node.domain = "com.microsoft"
            walk.remove_named(node.attribute, ["approximate"])
    if all(each.domain != "com.microsoft" for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def _pinned(model: ModelProto, shapes: Mapping[str, Shape]) -> ModelProto:
    del model.graph.value_info[:]
    for each in model.graph.input:
        each.type.CopyFrom(helper.make_tensor_type_proto(each.type.tensor_type.elem_type, shapes[each.name]))
    for each in model.graph.output:
        each.type.tensor_type.ClearField("shape")
    return model


def folded(model: ModelProto, path: Path) -> ModelProto:
    """Have the runtime fold the shape arithmetic, and leave the result at `path` too."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    model = onnx.load(path)
    # The runtime would give out these names again when it loads the file, and fail.
    taken = (name for name in walk.defined(model.graph) if name.startswith("gemm_"))
    walk.rename_values(model.graph, {name: f"folded_{name}" for name in taken})
    del model.graph.value_info[:]
    onnx.save(model, path)
    return model
