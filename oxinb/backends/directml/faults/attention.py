"""Faults in ONNX Runtime's own operators for attention."""

from oxinb.backends.directml.faults.entry import DIFFERS, REFUSED, KnownFault, declared_dims, differ, dims
from oxinb.graph.site import Site
from oxinb.model.inputs.one_buffer import shared_cache
from oxinb.rewrites import attention_inputs, causal_bias, grouped_attention
from oxinb.rewrites.attention_inputs import has_mask_of_keys, mask_position

_GROUPED, _MULTI_HEAD = "ms.GroupQueryAttention", "ms.MultiHeadAttention"
_QKV = "float[1,3,16] q, float[1,3,16] k, float[1,3,16] v"
_ONE_HEAD = "ms.GroupQueryAttention <num_heads = 1, kv_num_heads = 1"


def _has_cache(site: Site) -> bool:
    """Whether the node can be given a cache, going by its declared shape. The first step's cache is always empty."""
    return site.has_input(3) and declared_dims(site, 3)[2:3] != [0]


def _mishandles_cache(site: Site) -> bool:
    """Whether DirectML will misread the node's cache.

    It does unless past and present share one buffer. Even then, a call of several tokens starts at position 0.
    """
    if not ((shared := shared_cache(site.graph)) and site.has_input(3) and site.node.input[3] in shared.pairs):
        return _has_cache(site)
    cached, new = dims(site, 3)[2:3], dims(site)[1:2]
    return cached not in ([0], [None]) and differ(new[0], 1)


def _has_one_token(site: Site) -> bool:
    return declared_dims(site)[1:2] == [1]


def _has_ignored_option(site: Site) -> bool:
    has_any = site.get("local_window_size") > 0 or site.get("do_rotary") or site.get("softcap")
    return has_any and (_has_cache(site) or not _has_one_token(site))


def _has_mask_and_bias(site: Site) -> bool:
    """Whether it has a padding mask and a bias, and more than one key. A single key gets all the weight anyway."""
    return has_mask_of_keys(site) and site.has_input(5) and declared_dims(site, mask_position(site))[-1:] != [1]


def _has_mask_and_cache(site: Site) -> bool:
    if site.key.endswith("QAttention"):
        return has_mask_of_keys(site) and site.has_input(8)
    return site.rank(4) == 2 and site.has_input(6)


def _has_softmax_extras(site: Site) -> bool:
    """Whether it has an attention_bias that matters, a head_sink or smooth_softmax."""
    has_bias = site.has_input(10) and (_has_cache(site) or not _has_one_token(site))
    return has_bias or site.has_input(11) or site.get("smooth_softmax") > 0


def _bias_broadcasts(site: Site) -> bool:
    wanted = (*dims(site)[:1], site.get("num_heads"))
    return any(map(differ, dims(site, 5), wanted))


FAULTS = (
    KnownFault(
        "gqa-cache",
        DIFFERS,
        _GROUPED,
        _mishandles_cache,
        "DirectML's GroupQueryAttention is wrong with a growing cache. It works only with past and present bound to "
        "one buffer, and one token a call after the prompt. oxinb runs it that way if the model's genai_config.json "
        "sets past_present_share_buffer. Otherwise write it in standard operators.",
        f"({_QKV}, float[1,1,2,16] p) => (y, a, b) <int32[1] last = {{4}}, int32 n = {{5}}> "
        f"{{y, a, b = {_ONE_HEAD}> (q, k, v, p, p, last, n)}}",
        grouped_attention.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "gqa-options",
        DIFFERS,
        _GROUPED,
        _has_ignored_option,
        "DirectML's GroupQueryAttention ignores local_window_size, do_rotary and softcap. Write it in standard "
        "operators.",
        f"({_QKV}) => (y, a, b) <int32[1] last = {{2}}, int32 n = {{3}}> "
        f'{{y, a, b = {_ONE_HEAD}, local_window_size = 1> (q, k, v, "", "", last, n)}}',
        grouped_attention.RULE,
    ),
    KnownFault(
        "gqa-packed",
        REFUSED,
        _GROUPED,
        lambda site: not site.has_input(1),
        "DirectML refuses GroupQueryAttention with packed query, key and value, or crashes. Write it in standard "
        "operators.",
        "(float[1,3,48] x) => (y, a, b) <int32[1] last = {2}, int32 n = {3}> "
        f'{{y, a, b = {_ONE_HEAD}> (x, "", "", "", "", last, n)}}',
        grouped_attention.RULE,
    ),
    KnownFault(
        "mha-causal",
        DIFFERS,
        _MULTI_HEAD,
        lambda site: site.get("unidirectional") and not _has_one_token(site),
        "DirectML's MultiHeadAttention ignores unidirectional=1. Pass the causal mask as attention_bias.",
        f"({_QKV}) => (y) {{y = ms.MultiHeadAttention <num_heads = 1, unidirectional = 1> (q, k, v)}}",
        causal_bias.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "mha-bias",
        REFUSED,
        f"{_MULTI_HEAD} ms.Attention",
        _bias_broadcasts,
        "DirectML refuses an attention_bias that broadcasts over the batch or the heads. Expand it first.",
        f'({_QKV}, float[1,1,3,3] b) => (y) {{y = ms.MultiHeadAttention <num_heads = 2> (q, k, v, "", "", b)}}',
        attention_inputs.WHOLE_BIAS,
    ),
    KnownFault(
        "mask-and-bias",
        DIFFERS,
        f"{_MULTI_HEAD} ms.Attention",
        _has_mask_and_bias,
        "DirectML's attention is wrong with both a padding mask and an attention_bias. Add the mask to the bias.",
        f"({_QKV}, float[1,1,3,3] b) => (y) <int32[1,3] mask = {{1, 1, 0}}> "
        '{y = ms.MultiHeadAttention <num_heads = 1> (q, k, v, "", mask, b)}',
        attention_inputs.WHOLE_BIAS,
    ),
    KnownFault(
        "attention-bias",
        REFUSED,
        "ms.Attention ms.QAttention",
        lambda site: site.has_input(2) and site.type_of(site.node.input[2]).shape is None,
        "With dynamic shapes, DirectML can refuse this operator when its bias is not a stored weight.",
        "(float[1,3,16] x, float[16,48] w, float[B] b) => (y) {y = ms.Attention <num_heads = 1> (x, w, b)}",
    ),
    KnownFault(
        "mha-mask",
        REFUSED,
        f"{_MULTI_HEAD} ms.QAttention",
        _has_mask_and_cache,
        "DirectML refuses attention with both a padding mask and a cache. Pass the mask as MultiHeadAttention's "
        "attention_bias, or as lengths.",
        f"({_QKV}, int32[1,5] mask, float[1,1,2,16] p) => (y, a, b) "
        '{y, a, b = ms.MultiHeadAttention <num_heads = 1> (q, k, v, "", mask, "", p, p)}',
        attention_inputs.WHOLE_BIAS,
    ),
    KnownFault(
        "mha-by-head",
        REFUSED,
        _MULTI_HEAD,
        lambda site: site.rank(1) == 4,
        "DirectML refuses MultiHeadAttention whose keys and values have an axis for the heads, as "
        "in cached cross-attention. Reshape them to [batch, length, hidden].",
        "(float[1,3,32] q, float[1,2,5,16] k) => (y) {y = ms.MultiHeadAttention <num_heads = 2> (q, k, k)}",
        attention_inputs.MERGED_HEADS,
    ),
    KnownFault(
        "gqa-softmax",
        DIFFERS,
        _GROUPED,
        _has_softmax_extras,
        "DirectML's GroupQueryAttention ignores attention_bias, head_sink and smooth_softmax. Write it in standard "
        "operators.",
        f"({_QKV}) => (y, a, b) <int32[1] last = {{2}}, int32 n = {{3}}> "
        f'{{y, a, b = {_ONE_HEAD}, smooth_softmax = 1> (q, k, v, "", "", last, n)}}',
    ),
    KnownFault(
        "gqa-scores",
        REFUSED,
        _GROUPED,
        lambda site: site.has_output(3),
        "DirectML's GroupQueryAttention does not make output_qk, so the run fails. Remove that output.",
        f"({_QKV}) => (y, a, b, s) <int32[1] last = {{2}}, int32 n = {{3}}> "
        f'{{y, a, b, s = {_ONE_HEAD}, qk_output = 1> (q, k, v, "", "", last, n)}}',
    ),
    KnownFault(
        "embed-one-output",
        REFUSED,
        "ms.EmbedLayerNormalization",
        attention_inputs.MASK_INDEX.condition,
        "DirectML refuses EmbedLayerNormalization without its mask_index output. Add that output.",
        "(float[2,4] w, float[4] g) => (y) <int32[1,2] ids = {0, 1}> "
        '{y = ms.EmbedLayerNormalization <mask_index_type = 0> (ids, "", w, w, "", g, g)}',
        attention_inputs.MASK_INDEX,
    ),
)
