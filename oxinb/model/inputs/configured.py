"""The sizes that a model's configs give for dimensions that its file leaves open."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.roles import CACHE, CHANNELS, SIDE, says
from oxinb.model.inputs.sizes import Axis
from oxinb.model.inputs.usage import GROUPED, RESHAPERS, Usage
from oxinb.model.io import companions

_PICTURES, _LATENTS, _SAMPLES = r"pixel_values$", r"^latent", r"^sample$"
_MOST = 2**14


def configured_sizes(graph: ModelGraph, roles: Mapping[Axis, str]) -> dict[Axis, int]:
    """The configs are read only for a model that has such a dimension."""
    widths = [at for at, role in roles.items() if role == CHANNELS and _is_head_size(graph, at)]
    sides = [at for at, role in roles.items() if role == SIDE and says(at[0], f"{_PICTURES}|{_LATENTS}|{_SAMPLES}")]
    config = companions.model_settings(graph) if widths or sides else {}
    found: dict[Axis, Any] = {}
    for at in (*widths, *sides):
        with suppress(OxinbError, LookupError, TypeError, ArithmeticError):
            found[at] = _head_size(graph, at[0], config) if at in widths else _side(graph, at, config)
    return {at: size for at, size in found.items() if isinstance(size, int) and 0 < size <= _MOST}


def _is_head_size(graph: ModelGraph, at: Axis) -> bool:
    return says(at[0], CACHE) and at[1] == 3


def _head_size(graph: ModelGraph, cache: str, config: Mapping[str, Any]) -> Any:
    """The graph comes first where it tells, since layers may differ."""
    for site, _ in Usage(graph).readers(cache, RESHAPERS):
        if site.node.op_type == GROUPED and isinstance(
            width := (site.type_of(site.node.input[0]).dims or [""])[-1], int
        ):
            heads = site.get("num_heads") + (0 if site.has_input(1) else 2 * site.get("kv_num_heads"))
            return width // heads
    named = (config[key] for key in ("head_size", "head_dim", "d_kv") if key in config)
    return next(named, None) or config["hidden_size"] // config["num_attention_heads"]


def _side(graph: ModelGraph, at: Axis, config: Mapping[str, Any]) -> Any:
    name, axis = at
    which = int(axis == len(graph.inputs[name].dims or ()) - 1)  # the height or the width
    if says(name, _PICTURES):
        own = companions.preprocessing(graph, companions.PICTURE)[1]
        size = (own.get("crop_size") if own.get("do_center_crop", True) else None) or own.get("size")
        if isinstance(size, dict):
            size = size.get(("height", "width")[which], size.get("shortest_edge"))
        size = size or config["image_size"]
    else:
        size = config["sample_size"]
    size = size[which] if isinstance(size, list) else size
    # An autoencoder's config has the picture's size, which each of its blocks but one halves.
    is_encoded = says(name, _LATENTS) and "latent_channels" in config
    return size >> (len(config["block_out_channels"]) - 1) if is_encoded else size
