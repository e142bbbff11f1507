"""A fixed model as the user takes it away: its file, and the code that opens that file."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from oxinb.advice.candidate import Candidate
from oxinb.advice.result import Advice
from oxinb.errors import OxinbError
from oxinb.graph.values import Shape
from oxinb.model.model import Model, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.widgets.choice import Choice
from oxinb.widgets.fix_options import with_settings
from oxinb.widgets.subject import file_name
from oxinb.wording import listing, shorten

_CODE_FILES = {"python": "open.py", "csharp": "Open.cs", "cpp": "open.cpp"}


def candidate_of(advice: Advice, name: str) -> Candidate | Pipeline:
    found: Candidate | Pipeline = advice.best if advice.stages else advice.candidates[name]
    return found


@dataclass(frozen=True)
class Fix:
    """Its file declares the `pinned` sizes. `note` says how it differs from the model that was verified."""

    model: Candidate | Pipeline
    stem: str
    pinned: Mapping[str, Shape] | None = None
    note: str = ""

    @classmethod
    def of(cls, choice: Choice) -> "Fix":
        model = choice.subject.model
        assert isinstance(model, Candidate | Pipeline)
        fix = cls(with_settings(model, choice.settings), choice.version.stem)
        if not choice.settings.pin:
            return fix
        if isinstance(model, Pipeline) or choice.has_cache:
            return replace(fix, note="Pin shapes is not in it. Advise with fixed sizes or a fixed cache allowed.")
        sizes = choice.sizing().sizes
        shapes = listing(f"'{shorten(name, 40)}' {list(shape)}" for name, shape in sizes.items())
        return replace(fix, stem=f"{fix.stem}-pinned", pinned=sizes, note=f"Its inputs are pinned to {shapes}.")

    @classmethod
    def offered(cls, advice: Advice, name: str, stem: str) -> "Fix":
        return cls(candidate_of(advice, name), f"{stem}-{name}")

    @property
    def is_one_file(self) -> bool:
        """Otherwise it is a zip file, with the weights, the stages or the session options that it needs."""
        model = self.model
        return isinstance(model, Candidate) and not (
            self._is_folder or model._saving_note("model.onnx") or graph_of(model).weight_files
        )

    @property
    def file(self) -> str:
        return f"{self._stem}.{'onnx' if self.is_one_file else 'zip'}"

    @property
    def model_file(self) -> str:
        return f"{self._stem}.onnx"

    def code(self, language: str, path: str = "") -> str:
        """`path` is where the model is, if that is not under its own name in the working folder."""
        try:
            if isinstance(self.model, Pipeline) or self._is_folder:
                return self.model.code_for(language)
            return self.model._code(path or self.model_file, language)
        except OxinbError as error:  # not in this language
            return str(error)

    def write(self, folder: Path, language: str) -> Path:
        if isinstance(self.model, Pipeline) or self._is_folder:
            self.model.save(folder)
        else:
            model = self.model._copy()
            if self.pinned:
                model._set_graph(graph_of(model).pinned(self.pinned))
            Model.save(model, file := folder / self.model_file)
            if self.is_one_file:
                return file
            for each in {"python", language}:
                (folder / _CODE_FILES[each]).write_text(self.code(each), "utf-8")
        return Path(shutil.make_archive(str(folder), "zip", folder))

    @property
    def _is_folder(self) -> bool:
        """True of a model with a cache of fixed length."""
        return isinstance(self.model, Candidate) and bool(self.model.provider.max_length)

    @property
    def _stem(self) -> str:
        return file_name(self.stem.replace(" + ", "+"))
