"""Finds the file that a model's address names."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.paths import PathLike, bundled, unquoted, user_path
from oxinb.wording import quoted


def sample_names() -> list[str]:
    return sorted(path.stem for path in (bundled("data") / "samples").glob("*.onnx"))


def locate(address: PathLike) -> Path:
    """The local file for a path, `sample:NAME` or `hf://ORG/REPO/PATH`."""
    text = unquoted(address)
    if text.startswith("sample:"):
        name = text.removeprefix("sample:")
        if name not in sample_names():
            raise OxinbError(f"There is no sample '{name}'. The samples are {quoted(sample_names(), most=20)}.")
        return bundled("data") / "samples" / f"{name}.onnx"
    if text.startswith("hf://"):
        return download(text)
    if "://" in text:
        raise OxinbError(f"'{text}' is a web address. Download the file, or write hf://ORG/REPO/PATH.")
    path = user_path(text).absolute()
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, this does not raise on an impossible name
        models = sorted(each.name for each in path.iterdir() if each.suffix.lower() == ".onnx")
        raise OxinbError(f"'{path}' is a folder. Name one of its models: {quoted(models)}.")
    return path


def libraries(paths: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    """A path that names no file here is left as it is: the worker may be on another machine."""
    given: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise OxinbError(f"custom_ops is the path of a library, or a list of them; not {paths!r}.")
    here = {unquoted(each): user_path(each).absolute() for each in given}
    return tuple(str(path) if os.path.isfile(path) else text for text, path in here.items())  # noqa: PTH113


def download(address: str, sibling: str = "") -> Path:
    """Fetch a file into the hub's own cache; with `sibling`, the one of that name beside it."""
    import huggingface_hub

    form = "Write hf://ORG/REPO/PATH, as in hf://org/repo/model.onnx."
    try:
        uri = huggingface_hub.parse_hf_uri(address)
    except ValueError as error:
        raise OxinbError(f"{error} {form}") from error
    if not (uri.is_repo and uri.path_in_repo):
        raise OxinbError(f"'{address}' names no file of a repository. {form}")
    file = posixpath.normpath(posixpath.join(uri.path_in_repo, "..", sibling)) if sibling else uri.path_in_repo
    try:
        return Path(huggingface_hub.hf_hub_download(uri.id, file, repo_type=uri.type, revision=uri.revision))
    except Exception as error:  # the hub's errors and those of its HTTP client share no base
        raise OxinbError(f"Could not fetch '{file}' from '{uri.id}'. {_why_not_fetched(error)}") from error


def _why_not_fetched(error: Exception) -> str:
    """The library reports some of the hub's answers as a missing connection, with the answer as the cause."""
    status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
    if status is None or not isinstance(error, FileNotFoundError):
        return str(error)
    if status == 404:
        return "The hub has no such file (HTTP 404)."
    remedy = "Check that you may read it, and log in with 'hf auth login'." if status < 429 else "Try again later."
    return f"The hub refused it (HTTP {status}). {remedy}"
