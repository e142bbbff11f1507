"""How much oxinb takes on. Each limit is above what real models need; docs/files.md states them."""

from oxinb.errors import OxinbError

MOST_NODES = 1_000_000  # with subgraphs, and with every call of a function expanded
MOST_NESTING = 30  # protobuf itself stops a little deeper
MOST_FILE_BYTES = 2**31 - 1  # protobuf's own; external weights have no limit
MOST_INPUT_BYTES = 8 * 2**30
MOST_SAVED_BYTES = 2 * 2**30


def check_input_bytes(total: int) -> None:
    """Refuse one set of inputs of this size, before it is made."""
    if total > MOST_INPUT_BYTES:
        raise OxinbError(
            f"The inputs would take {total:,} bytes; the limit is {MOST_INPUT_BYTES:,}. Pass smaller shapes={{...}}."
        )
