"""Pictures and sound as inputs, prepared as the model's preprocessor_config.json says."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, Dimension, Shape, numpy_type
from oxinb.model.inputs.formats import Format, Value, files_of, short_name
from oxinb.model.inputs.pictures import MODES, channel_axis
from oxinb.model.inputs.pixels import read_pixels
from oxinb.model.inputs.sound import read_samples
from oxinb.model.io import companions
from oxinb.model.io.processors import UnusableConfig, using
from oxinb.paths import note_read
from oxinb.wording import count

_TYPE, _FOR_SAMPLES = "feature_extractor_type", "Wav2Vec2FeatureExtractor"  # which normalises by default
_STEPS = {"do_resize": "size", "do_center_crop": "crop_size", "do_normalize": "image_mean"}


def or_plain(prepared: Iterator[Value], plain: Callable[[], Iterator[Value]]) -> Iterator[Value]:
    """The `prepared` values; the `plain` ones if there are none, or if the config cannot be used, which they say."""
    try:
        first = next(prepared, None)
    except UnusableConfig as error:
        said = f"{str(error).rstrip('.')}. So it is ignored"
        return (each._replace(cuts=(*each.cuts, said)) for each in plain())
    return plain() if first is None else chain([first], prepared)


def processed_pictures(graph: ModelGraph, name: str, path: Path, shape: Shape, free: Sequence[int]) -> Iterator[Value]:
    """Nothing if no config says how. `shape` is the one planned; its `free` axes follow the processor."""
    from PIL import Image

    config, settings = companions.preprocessing(graph, companions.PICTURE)
    if not settings:
        return
    with using(config):
        processor = companions.preprocessor(graph, "AutoImageProcessor", _with_class(graph, settings))
    declared, channels = graph.inputs[name], channel_axis(shape)
    wanted = [None if at in free else size for at, size in enumerate(shape)][-3:]
    wanted.insert(0, wanted.pop(channels))
    options = {} if "float" in declared.name else {"do_rescale": False, "do_normalize": False}

    def process(picture: Any, **more: bool) -> Array:
        with using(config):
            made = processor(picture, return_tensors="np", **options, **more)["pixel_values"]
            return np.asarray(made).reshape(made.shape[-3:])

    files, cuts = files_of(path, Format.PICTURE)
    note_read(*files)
    for file in files:
        pixels = read_pixels(file, mode := MODES[shape[channels]])
        planes = pixels.resized(*pixels.planes[0].size).round().clip(0, 255).astype(np.uint8)
        picture = Image.fromarray(planes[..., 0] if mode == "L" else planes)
        values, how = process(picture), f"resized and scaled by its {config}"
        if not _fits(values.shape, wanted):
            size = (wanted[2] or values.shape[2], wanted[1] or values.shape[1])
            values = process(picture.resize(size, Image.Resampling.BILINEAR), **_as_it_is(processor))
            how = f"stretched, and scaled by its {config}"
        if not _fits(values.shape, wanted):
            raise _misfit(graph, name, config, values.shape)
        among = f", of {count(len(files), 'picture')}" if len(files) > 1 else ""
        depth = (f"Only 8 bits of {short_name(file)} are fed, as its {config} expects",) if pixels.depth else ()
        how = f"{short_name(file)}{among}, at {values.shape[2]}x{values.shape[1]}, {how}"
        values = np.moveaxis(values, 0, channels).astype(numpy_type(declared.element))
        yield Value(np.broadcast_to(values, (*shape[:-3], *values.shape)).copy(), how, cuts + pixels.cuts + depth)


def _with_class(graph: ModelGraph, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings that name no class, or the general one of Transformers.js, get one that takes just their steps."""
    named = settings.get("image_processor_type") or settings.get(_TYPE) or companions.model_setting(graph, "model_type")
    steps = {step: key in settings for step, key in _STEPS.items()}
    if named not in (None, "ImageFeatureExtractor") or not any(steps.values()):
        return settings
    general = "CLIPImageProcessor" if steps["do_center_crop"] else "ViTImageProcessor"
    return steps | settings | {"image_processor_type": general}


def _as_it_is(processor: Any) -> dict[str, bool]:
    """The options that keep a picture's size."""
    return {each: False for each in ("do_resize", "do_center_crop", "do_pad") if getattr(processor, each, False)}


def sound_features(graph: ModelGraph, name: str, path: Path, shape: Shape) -> Iterator[Value]:
    """Such as a log-mel spectrogram. Nothing if no config says how."""
    config, settings = companions.preprocessing(graph, companions.SOUND)
    if not settings:
        return
    with using(config):
        extractor = companions.preprocessor(graph, "AutoFeatureExtractor", settings)
        rate = int(extractor.sampling_rate)
    declared, (files, cuts) = graph.inputs[name], files_of(path, Format.SOUND)
    note_read(*files)
    for file in files:
        samples = read_samples(file, 1, rate)[0][:, 0]
        features = _extracted(extractor, config, samples)
        if not _fits(features.shape, (declared.dims or (None,) * len(shape))[1:]):
            raise _misfit(graph, name, config, features.shape)
        among = f", of {count(len(files), 'sound')}" if len(files) > 1 else ""
        how = f"{short_name(file)}{among}, mono, at {rate:,} Hz, as the features of its {config}"
        array = np.broadcast_to(features, (shape[0], *features.shape)).astype(numpy_type(declared.element), order="C")
        yield Value(array, how, cuts + _beyond_window(extractor, config, file, samples))


def _beyond_window(extractor: Any, config: str, file: Path, samples: Array) -> tuple[str, ...]:
    """An extractor with a window of fixed length drops the rest silently, so more sound changes nothing."""
    rate, window = int(extractor.sampling_rate), getattr(extractor, "n_samples", 0)
    longer = np.concatenate([samples, np.ones(rate, samples.dtype)])
    extract = partial(_extracted, extractor, config)
    if len(samples) <= window or not np.array_equal(extract(samples), extract(longer)):
        return ()
    part = f"the first {window / rate:g} s are" if window else "the start is"
    return (f"Of the {len(samples) / rate:.2f} s of {short_name(file)}, only {part} fed",)


def normalised(graph: ModelGraph, name: str, sounds: Iterator[Value]) -> Iterator[Value]:
    """Mono samples as the feature extractor leaves them. Nothing if no config asks for a change."""
    config, settings = companions.preprocessing(graph, companions.SOUND)
    if not settings.get("do_normalize", settings.get(_TYPE) == _FOR_SAMPLES) or "float" not in graph.inputs[name].name:
        return
    with using(config):
        extractor = companions.preprocessor(graph, "AutoFeatureExtractor", {_TYPE: _FOR_SAMPLES} | settings)
    for sound in sounds:
        samples = _extracted(extractor, config, sound.array.ravel().astype(np.float32))
        if samples.size != sound.array.size:
            return  # it normalises features, which this model computes itself
        array = samples.reshape(sound.array.shape).astype(sound.array.dtype)
        yield Value(array, f"{sound.how}, then normalised by its {config}", sound.cuts)


def _extracted(extractor: Any, config: str, samples: Array) -> Array:
    with using(config):
        made = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="np")
        return np.asarray(made[extractor.model_input_names[0]][0])


def _fits(shape: Shape, dims: Sequence[Dimension]) -> bool:
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(dim == size for dim, size in pairs if isinstance(dim, int))


def _misfit(graph: ModelGraph, name: str, config: str, shape: Shape) -> UnusableConfig:
    wanted = graph.inputs[name].shape_text
    return UnusableConfig(f"The model's {config} cannot be used: it makes {list(shape)}, and '{name}' is {wanted}")
