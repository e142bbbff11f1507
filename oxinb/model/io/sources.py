"""Finds the file that a model's address names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.paths import PathLike, bundled
from oxinb.wording import quoted


def sample_names() -> list[str]:
    return sorted(path.stem for path in (bundled("data") / "samples").glob("*.onnx"))


def locate(address: PathLike) -> Path:
    """The local file for a path, `sample:NAME` or `hf://ORG/REPO/PATH`."""
    # Windows Explorer's "Copy as path" adds quotes.
    text = address.strip().strip('"') if isinstance(address, str) else os.fspath(address)
    if text.startswith("sample:"):
        name = text.removeprefix("sample:")
        if name not in sample_names():
            raise OxinbError(f"There is no sample '{name}'. The samples are {quoted(sample_names(), most=20)}.")
        return bundled("data") / "samples" / f"{name}.onnx"
    if text.startswith("hf://"):
        return download(text)
    if "://" in text:
        raise OxinbError(f"'{text}' is a web address. Download the file, or write hf://ORG/REPO/PATH.")
    path = Path(text).expanduser().absolute()
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, this does not raise on an impossible name
        models = sorted(each.name for each in path.iterdir() if each.suffix.lower() == ".onnx")
        raise OxinbError(f"'{path}' is a folder. Name one of its models: {quoted(models)}.")
    return path


def libraries(paths: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """A path that names no file here is left as it is: the worker may be on another machine."""
    given: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise OxinbError(f"custom_ops is the path of a library, or a list of them; not {paths!r}.")
    here = [os.path.expanduser(each) for each in given]  # noqa: PTH111 - a Path would change the separators
    return tuple(str(Path(each).absolute()) if os.path.isfile(each) else each for each in here)  # noqa: PTH113


def download(address: str) -> Path:
    """Fetch `hf://ORG/REPO[@REVISION]/PATH` into the hub's own cache."""
    import huggingface_hub

    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise OxinbError(f"'{address}' names no file. Write hf://ORG/REPO/PATH, as in hf://org/repo/model.onnx.")
    organisation, repository, file = parts
    repository, _, revision = repository.partition("@")
    try:
        return Path(huggingface_hub.hf_hub_download(f"{organisation}/{repository}", file, revision=revision or None))
    except Exception as error:  # the hub's errors and those of its HTTP client share no base
        raise OxinbError(f"Could not fetch '{address}': {error}") from error
