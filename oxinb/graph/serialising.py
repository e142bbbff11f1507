"""Serialises a model a piece at a time.

Protobuf builds a whole message in a buffer that it doubles and copies, which is slow where the weights are large.
"""

from collections.abc import Iterator

from google.protobuf.message import EncodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import GraphProto, ModelProto

from oxinb.errors import OxinbError

MOST_FILE_BYTES = 2**31 - 1  # protobuf's own limit; external weights have none
_LENGTH_FOLLOWS = 2  # protobuf's wire type for messages and strings


def pieces(model: ModelProto) -> Iterator[bytes]:
    """Yield the bytes of the model's file, a node or a weight at a time. Raises if no file can hold them."""
    size = 0
    try:
        for piece in _pieces(model):
            if (size := size + len(piece)) > MOST_FILE_BYTES:
                raise EncodeError
            yield piece
    except EncodeError:
        raise OxinbError(
            f"The model holds more than {MOST_FILE_BYTES:,} bytes, which is all that one ONNX file can. "
            "Save it with external data, and load it by its path."
        ) from None


def serialised(model: ModelProto) -> bytes:
    return b"".join(pieces(model))


def _pieces(message: ModelProto | GraphProto) -> Iterator[bytes]:
    if len(UnknownFieldSet(message)):  # from a newer ONNX; only protobuf can write those
        yield message.SerializeToString()
        return
    for field, value in message.ListFields():
        if isinstance(value, int):
            yield type(message)(**{field.name: value}).SerializeToString()  # type: ignore[arg-type]
        elif isinstance(value, GraphProto):
            yield _header(field.number, sum(map(len, _pieces(value))))
            yield from _pieces(value)
        else:
            for item in [value] if isinstance(value, str | bytes) else value:
                data = item.SerializeToString() if isinstance(item, Message) else item
                data = data.encode() if isinstance(data, str) else data
                yield _header(field.number, len(data))
                yield data


def _header(number: int, length: int) -> bytes:
    return _varint(number << 3 | _LENGTH_FOLLOWS) + _varint(length)


def _varint(number: int) -> bytes:
    """Encode seven bits to a byte, lowest first. A set top bit says that more follow."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
