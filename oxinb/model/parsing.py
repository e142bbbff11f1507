"""Turns a file's bytes into a ModelProto, or says what the file is instead."""

from google.protobuf.message import DecodeError
from onnx import ModelProto

from oxinb.errors import OxinbError

LFS_POINTER = b"version https://git-lfs"


def parse(data: bytes) -> ModelProto:
    if not data:
        raise OxinbError("The file is empty. Download or export it again.")
    if data.startswith(LFS_POINTER):
        raise OxinbError("It is a Git LFS pointer, not the model itself. Run 'git lfs pull' in its repository.")
    try:
        return ModelProto.FromString(data)
    except DecodeError as error:
        raise OxinbError("It is not an ONNX model, or it is cut short. Download or export it again.") from error


def require_complete(model: ModelProto) -> None:
    """Protobuf accepts a file that ends between two fields, and much that is no model at all."""
    if not model.graph.output:
        raise OxinbError("It holds no graph with outputs, so it is not an ONNX model.")
    if not model.opset_import:
        raise OxinbError("It has no opset list, which comes last in a file: the download may be incomplete.")
