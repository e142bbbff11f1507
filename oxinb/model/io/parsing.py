"""Turns a file's bytes into a ModelProto, or says what the file is instead. Only the content counts, not the name."""

import contextlib
import itertools
import json
import re
from pathlib import Path

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from oxinb.errors import OxinbError
from oxinb.graph.serialising import MOST_FILE_BYTES
from oxinb.model.io import limits
from oxinb.wording import shorten

HEAD_BYTES = 512
LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs")
WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)", re.IGNORECASE)

_EXPORT = "not an ONNX model. Export the model to ONNX."
_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer, not the model itself. Run 'git lfs pull' in its repository.",
    WEB_PAGE: "an HTML page, not the model itself. Use the page's download link, which may need a sign-in.",
    re.compile(rb"(?s).{4}ORTM"): "in ONNX Runtime's .ort format, which is already optimised. Load its source model.",
    re.compile(rb"(?s).{4}TFL3"): f"a TensorFlow Lite file, {_EXPORT}",
    re.compile(rb"(?s).{4}\0{4}\{"): f"a safetensors file, {_EXPORT}",
    re.compile(rb"GGUF"): f"a GGUF file, {_EXPORT}",
    re.compile(rb"\x89HDF"): f"an HDF5 file, {_EXPORT}",
    re.compile(rb"\x80[\x02-\x05]"): f"a Python pickle, {_EXPORT}",
    re.compile(rb"PK\x03\x04"): "a zip file. Unpack it, or export it if it is PyTorch's; load_run opens saved results.",
    re.compile(rb"\x1f\x8b"): "a gzip archive. Unpack it first.",
}
# An IR version, then one of the fields that can follow it.
_BINARY_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a]")
_COMMENTS = r"(?:\s|#[^\n]*)*+"
_TEXTPROTO_START = re.compile(rf"{_COMMENTS}(?:{'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{]")
_ONNXTXT_START = re.compile(rf"{_COMMENTS}<\s*\w+\s*:")
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|([({\[])|([)}\]])')
_TOO_DEEP = "MaxDepth"
_MOST_BRACKETS = 200  # ONNX's parser has no limit of its own, and would overflow the stack


def read(file: Path) -> bytes:
    try:
        size = file.stat().st_size
        if not file.is_file():
            raise OxinbError("It is not a regular file.")
        if size > MOST_FILE_BYTES:
            with file.open("rb") as stream:
                _refuse_other_files(stream.read(HEAD_BYTES))
            raise OxinbError(
                f"It has {size:,} bytes, and an ONNX file can have {MOST_FILE_BYTES:,}. Larger models keep "
                "their weights in a file of their own: load the small file beside it, or export with external data."
            )
        return file.read_bytes()
    except (OSError, ValueError) as error:
        raise OxinbError(f"{getattr(error, 'strerror', None) or error}: {file}") from error


def parse(data: bytes) -> ModelProto:
    if not data:
        raise OxinbError("The file is empty. Download or export it again.")
    try:
        if (model := ModelProto.FromString(data)).graph.output:
            return model
    except (DecodeError, UnicodeDecodeError) as error:  # the second from protobuf in pure Python
        if _TOO_DEEP in str(error):
            raise limits.too_deep() from error
    _refuse_other_files(data[:HEAD_BYTES])
    if _is_tensor(data):
        raise OxinbError("It is one tensor, such as a test input, not a model. Load the .onnx file that it goes with.")
    if _BINARY_START.match(data):
        raise OxinbError(f"It is cut short or damaged, at {len(data):,} bytes. Download or export it again.")
    return _parse_text(data.decode(json.detect_encoding(data), errors="replace"))


def require_complete(model: ModelProto) -> None:
    """Protobuf accepts a file that ends between two fields, and much that is no model at all."""
    if not model.graph.output:
        raise OxinbError("It holds no graph with outputs, so it is not an ONNX model.")
    if not model.graph.node:
        raise OxinbError("Its graph has no nodes. Export the model again.")
    if not model.opset_import:
        raise OxinbError("It has no opset list, which comes last in a file: the download may be incomplete.")


def _refuse_other_files(head: bytes) -> None:
    for signature, what in _OTHER_FILES.items():
        if signature.match(head):
            raise OxinbError(f"It is {what}")


def _is_tensor(data: bytes) -> bool:
    with contextlib.suppress(DecodeError):
        tensor = TensorProto.FromString(data)
        return bool(tensor.data_type) and any(field.name.endswith("_data") for field, _ in tensor.ListFields())
    return False


def _parse_text(text: str) -> ModelProto:
    try:
        if text.lstrip().startswith("{"):
            return json_format.Parse(text, ModelProto())
        if _TEXTPROTO_START.match(text):
            return text_format.Parse(text, ModelProto())
        if _ONNXTXT_START.match(text):
            steps = (bool(opens) - bool(closes) for opens, closes in _BRACKETS.findall(text))
            if max(itertools.accumulate(steps), default=0) > _MOST_BRACKETS:
                raise RecursionError
            return onnx.parser.parse_model(text)
    except RecursionError:
        raise limits.too_deep() from None
    except Exception as error:  # three parsers, one of them C++, whose errors share no base
        if _TOO_DEEP in str(error):
            raise limits.too_deep() from error
        raise OxinbError(f"It is text, but not a whole ONNX model: {shorten(str(error), 300)}") from error
    raise OxinbError("It is not an ONNX model, in binary or in text. Download or export it again.")
