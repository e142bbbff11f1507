"""The add-ons, and where each is. Every set-up has a folder of its own, and a record names the one that passed."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from oxinb.paths import cache_dir, user_path
from oxinb.runtime.providers import WEBGPU, WINDOWSML

FOLDER_VARIABLE = "OXINB_ADDONS"
PACKAGES, VULKAN = "packages", "vulkan"  # inside a set-up's folder
SETUP_NAME = re.compile(r"setup_[a-z0-9_]{8}")


@dataclass(frozen=True)
class AddOn:
    name: str
    title: str
    wheel: str

    @property
    def home(self) -> Path:
        setting = os.environ.get(FOLDER_VARIABLE)
        return (user_path(setting) if setting else cache_dir() / "addons").absolute() / self.name

    @property
    def record(self) -> Path:
        return self.home / "current.txt"

    @property
    def folder(self) -> Path | None:
        """The folder of the set-up that passed its check, if there is one that this user can read.

        It is resolved, because the Microsoft Store's Python redirects AppData, and other programs do not follow.
        """
        name = self.recorded[0]
        found = name and os.path.isdir(self.home / name / PACKAGES)  # noqa: PTH112 - Path.is_dir raises without access
        return (self.home / name).resolve() if found else None

    @property
    def is_current(self) -> bool:
        return self.folder is not None and self.recorded[1] == self.wheel

    @property
    def how_to_add(self) -> str:
        return f"{self.title} is not set up. Run 'oxinb setup {self.name}'."

    @property
    def recorded(self) -> tuple[str, str]:
        """The folder's name and the wheel; both empty unless oxinb wrote the record."""
        try:
            folder, _, wheel = self.record.read_text("utf-8", "replace").partition(" ")
        except OSError:
            return "", ""
        return (folder, wheel) if SETUP_NAME.fullmatch(folder) else ("", "")


ADDONS = {
    each.name: each
    for each in (
        AddOn(WINDOWSML, "Windows ML's runtime", "onnxruntime-windowsml==1.30.0.202609102321"),
        AddOn(WEBGPU, "WebGPU", "onnxruntime-ep-webgpu==0.4.0"),
    )
}
