"""The add-ons, and where each is. Every set-up has a folder of its own, and a record names the one that passed."""

import os
from dataclasses import dataclass
from pathlib import Path

from oxinb.paths import cache_dir, user_path
from oxinb.runtime.providers import WEBGPU, WINDOWSML

FOLDER_VARIABLE = "OXINB_ADDONS"
PACKAGES, VULKAN = "packages", "vulkan"  # inside a set-up's folder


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
        """Of the set-up that passed its check, if there is one."""
        folder = self.home / self._recorded[0]
        return folder if (folder / PACKAGES).is_dir() else None

    @property
    def is_current(self) -> bool:
        return self.folder is not None and self._recorded[1] == self.wheel

    @property
    def how_to_add(self) -> str:
        return f"{self.title} is not set up. Run 'oxinb setup {self.name}'."

    @property
    def _recorded(self) -> tuple[str, str]:
        try:
            folder, _, wheel = self.record.read_text("utf-8", "replace").partition(" ")
        except OSError:
            return "", ""
        return folder if folder.isidentifier() else "", wheel


ADDONS = {
    each.name: each
    for each in (
        AddOn(WINDOWSML, "Windows ML's runtime", "onnxruntime-windowsml==1.30.0.202609102321"),
        AddOn(WEBGPU, "WebGPU", "onnxruntime-ep-webgpu==0.4.0"),
    )
}
