"""Small models that carry state, and the loops that an application would write for them."""

import numpy as np
import onnx
import onnxruntime

from tests.helpers import FAULTS_FOLDER, parse

GQA = FAULTS_FOLDER / "gqa_language_model.onnx"
POSITIONS = 64


def with_weights(model, seed=0, **shapes):
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = random.standard_normal(shape) / np.sqrt(shape[0]) * 3
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def decoder():
    """One attention layer of plain operators, in Optimum's names. Its mask must have the cache's length."""
    model = parse("""g (int64[batch, length] input_ids, int64[batch, total] attention_mask,
            int64[batch, length] position_ids, float[batch, past, 16] "past_key_values.0.key",
            float[batch, past, 16] "past_key_values.0.value")
        => (float[batch, length, 50] logits, float[batch, total, 16] "present.0.key",
            float[batch, total, 16] "present.0.value") <int64[1] one = {1}> {
        words = Gather(vocabulary, input_ids)
        places = Gather(table, position_ids)
        h = Add(words, places)
        k = MatMul(h, wk)
        v = MatMul(h, wv)
        "present.0.key" = Concat <axis = 1> ("past_key_values.0.key", k)
        "present.0.value" = Concat <axis = 1> ("past_key_values.0.value", v)
        keys = Transpose <perm = [0, 2, 1]> ("present.0.key")
        scores = MatMul(h, keys)
        mask = Cast <to = 1> (attention_mask)
        visible = Unsqueeze(mask, one)
        masked = Mul(scores, visible)
        weights = Softmax(masked)
        mixed = MatMul(weights, "present.0.value")
        residual = Add(h, mixed)
        logits = MatMul(residual, head)
    }""")
    return with_weights(model, vocabulary=(50, 16), table=(POSITIONS, 16), wk=(16, 16), wv=(16, 16), head=(16, 50))


def accumulator(state="total", output="sum"):
    """With these names, only `carry` can say that it has state."""
    return parse(f"""g (float[1, 4] x, float[1, 4] {state}) => (float[1, 4] y, float[1, 4] {output}) {{
        {output} = Add(x, {state})
        y = Tanh({output})
    }}""")


def empty_output_of_if():
    """Like a merged decoder: once it has a cache, one output is empty. DirectML then leaves the others unwritten."""
    return parse("""g (float[1, N] x, float[1, P] past, bool[1] use_cache_branch)
        => (float[1, N] y, float[1, T] present, float[1, E] other) {
        [choose] y, present, other = If(use_cache_branch) <
            then_branch = later () => (float[1, N] a, float[1, T] b, float[1, E] c) {
                a = Neg(x)
                b = Concat <axis = 1> (past, a)
                c = Constant <value = float[1, 0] {}> ()
            },
            else_branch = first () => (float[1, N] d, float[1, T] e, float[1, E] f) {
                d = Abs(x)
                e = Relu(x)
                f = Tanh(x)
            }>
    }""")


def plain_session(model):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


def greedy(model, prompt, steps, **fixed):
    """The tokens that a decoder picks on the CPU, without oxinb."""
    session, tokens = plain_session(model), list(prompt)
    taken = {each.name: each.shape for each in session.get_inputs()}
    cache = {
        name: np.zeros([1, *(size if isinstance(size, int) else 0 for size in shape[1:])], np.float32)
        for name, shape in taken.items()
        if name.startswith("past")
    }
    for step in range(steps):
        start = len(tokens) - 1 if step else 0
        feeds = {
            "input_ids": np.array([tokens[start:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(start, len(tokens))[None],
            "use_cache_branch": np.array([step > 0]),
        }
        values = session.run(None, {name: (feeds | cache | fixed)[name] for name in taken})
        outputs = dict(zip((each.name for each in session.get_outputs()), values, strict=True))
        for name in (each for each in cache if not (step and "encoder" in each)):
            cache[name] = outputs[name.replace("past_key_values", "present")]
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    return tokens[len(prompt) :]


def tokens_of(run, provider="cpu"):
    return run.steps.loc[run.steps["provider"] == provider, "token"].astype(int).tolist()
