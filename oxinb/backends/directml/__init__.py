"""ONNX Runtime's DirectML provider: its kernels, queries, faults, adapters and failure messages."""
