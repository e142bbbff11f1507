"""One-operator models, run on DirectML and on the CPU over types, opsets and sizes."""
