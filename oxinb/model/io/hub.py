"""Fetches the files that `hf://` addresses name, into the Hugging Face hub's own cache."""

import posixpath
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from oxinb.errors import OxinbError

# The library's own parser is newer than the versions that transformers 4 allows.
_ADDRESS = re.compile(
    r"hf://(?:(?P<type>model|dataset|space|kernel|bucket)s/)?+(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?(?:/(?P<path>[^/].*?))?/*"
)
_SECONDS_OFFLINE = 60  # how long a hub that gave no answer is not asked for files that may not exist
_offline_until = 0.0
_absent_urls: set[str] = set()  # the hub's cache notes absent files too, but not from a mirror that names no commit


@dataclass(frozen=True)
class HubFile:
    repo: str
    path: str
    type: str
    revision: str | None

    @classmethod
    def at(cls, address: str) -> Self:
        found = _ADDRESS.fullmatch(address)
        if not found or found["type"] == "bucket":
            raise OxinbError(f"'{address}' names no repository. Write hf://ORG/REPO, or hf://ORG/REPO/PATH for a file.")
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["repo"], found["path"] or "", found["type"] or "model", revision)

    def beside(self, name: str) -> Self:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, "..", name)))

    def download(self) -> Path:
        import huggingface_hub

        try:
            file = huggingface_hub.hf_hub_download(self.repo, self.path, repo_type=self.type, revision=self.revision)
        except Exception as error:  # the hub's errors and those of its HTTP client share no base
            raise OxinbError(f"Could not fetch '{self.path}' from '{self.repo}'. {_why_not_fetched(error)}") from error
        return Path(file)

    def files_below(self) -> list[str] | None:
        """The paths in this folder; None if it is no folder. Without the hub, those that the cache has."""
        import huggingface_hub

        if self.path.lower().endswith(".onnx"):
            return None
        try:  # list_repo_files would try again for half a minute
            info = huggingface_hub.HfApi().repo_info(self.repo, repo_type=self.type, revision=self.revision, timeout=10)
            files = [each.rfilename for each in getattr(info, "siblings", None) or ()]
        except Exception as error:
            if not (files := self._cached_files()) and not self.path:
                raise OxinbError(f"Could not list the files of '{self.repo}'. {_why_not_fetched(error)}") from error
        start = posixpath.join(self.path, "")
        return [each.removeprefix(start) for each in files if each.startswith(start)] or (None if self.path else [])

    def _cached_files(self) -> list[str]:
        import huggingface_hub

        with suppress(OSError, ValueError):
            options: dict[str, Any] = {"repo_type": self.type, "revision": self.revision, "allow_patterns": []}
            folder = Path(huggingface_hub.snapshot_download(self.repo, local_files_only=True, **options))
            return [each.relative_to(folder).as_posix() for each in folder.rglob("*")]
        return []

    def find(self) -> Path | None:
        """Fetch a file that may not exist. The cache answers first, as loading the model brought it up to date."""
        import huggingface_hub

        if self.path.startswith("../"):
            return None
        known = huggingface_hub.try_to_load_from_cache(
            self.repo, self.path, revision=self.revision, repo_type=self.type
        )
        if known is not None:
            return Path(known) if isinstance(known, str) else None
        with suppress(OxinbError):
            return self.download() if self._is_worth_fetching() else None
        return None

    def _is_worth_fetching(self) -> bool:
        """False if the hub gives no answer, or has said before that there is no such file.

        It asks once, where a download would try again for half a minute.
        """
        import huggingface_hub

        global _offline_until
        url = huggingface_hub.hf_hub_url(self.repo, self.path, repo_type=self.type, revision=self.revision)
        if time.monotonic() < _offline_until or url in _absent_urls:
            return False
        try:
            huggingface_hub.get_hf_file_metadata(url)
        except Exception as error:
            if (status := _status(error) or 500) >= 500:
                _offline_until = time.monotonic() + _SECONDS_OFFLINE
                return False
            if status == 404:  # it is fetched this once, so that the cache can note it
                _absent_urls.add(url)
        return True


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _why_not_fetched(error: Exception) -> str:
    """The library reports some of the hub's answers as a missing connection, with the answer as the cause."""
    status = _status(error.__cause__)
    if status is None or not isinstance(error, FileNotFoundError):
        return str(error)
    if status == 404:
        return "The hub has no such file (HTTP 404)."
    remedy = "Check that you may read it, and log in with 'hf auth login'." if status < 429 else "Try again later."
    return f"The hub refused it (HTTP {status}). {remedy}"
