import onnx

CHAIN = "g (float[N, 8] x) => (float[N, 8] y) { a = Tanh(x) b = Mul(a, x) c = Sigmoid(b) y = Add(c, a) }"


def rows(advice):
    return advice.table.set_index("candidate")


def with_weights(model, **weights):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model
