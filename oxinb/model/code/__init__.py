"""Code that runs a model, or the stages of a pipeline, with plain ONNX Runtime."""
