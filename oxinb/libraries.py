"""Loads onnx's compiled part, so that a failure on a fresh Windows names what is missing."""

import importlib

from oxinb.errors import missing_library

try:
    importlib.import_module("onnx")
except ImportError as error:
    if remedy := missing_library(str(error)):
        raise ImportError(f"{error} {remedy}") from error
    raise
