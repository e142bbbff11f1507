"""Has transformers make a tokenizer, a feature extractor or an image processor of a model's companion files."""

import json
import logging
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.wording import shorten

_one_at_a_time = threading.RLock()


class UnusableConfig(OxinbError):
    """transformers can do nothing with a companion file, or what it makes does not fit the model."""


@contextmanager
def using(files: str) -> Iterator[None]:
    """Surrounds each call to transformers: its errors name the `files`, and its advice about torch is not logged."""
    with _one_at_a_time:
        before = logging.root.manager.disable
        logging.disable(max(before, logging.WARNING))
        try:
            yield
        except OxinbError:
            raise
        except Exception as error:  # transformers, tokenizers and Jinja share no base
            cause = shorten(" ".join(str(error).split()).partition(". ")[0] or type(error).__name__, 200)
            raise UnusableConfig(f"The model's {files} cannot be used: {cause}") from error
        finally:
            logging.disable(before)


def load(class_name: str, files: Mapping[str, Path | Mapping[str, Any]]) -> Any:
    """files: by the names that transformers knows, each a file or its settings. Call it within `using`."""
    contents = {
        name: each.read_bytes() if isinstance(each, Path) else json.dumps(each).encode() for name, each in files.items()
    }
    return _loaded(class_name, tuple(contents.items()))


@lru_cache(maxsize=4)
def _loaded(class_name: str, contents: tuple[tuple[str, bytes], ...]) -> Any:
    """From a folder of copies: the originals may lie in two folders, and no code of the repository's is near."""
    import transformers

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, data in contents:
            is_text = name.endswith((".json", ".jinja", ".txt"))
            Path(folder, name).write_bytes(data.decode(json.detect_encoding(data)).encode() if is_text else data)
        try:
            maker = getattr(transformers, class_name)
            return maker.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        except (OSError, ValueError) as error:  # the copies mean nothing to the user
            raise ValueError(str(error).replace(folder, "the model's folder")) from error
