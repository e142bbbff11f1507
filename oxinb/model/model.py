"""The loaded model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from onnx import ModelProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import FileNode, ModelGraph
from oxinb.graph.identity import identify
from oxinb.graph.values import ValueType
from oxinb.lazy_views import view
from oxinb.model import notes
from oxinb.model.io import saving, sources
from oxinb.model.io.damage import require_undamaged
from oxinb.model.io.hub import HubFile
from oxinb.model.io.limits import check_extent
from oxinb.model.io.parsing import parse, read, require_complete
from oxinb.model.io.weights import embed_sizes, relative_name, resolve_weights
from oxinb.paths import PathLike, check_replaceable, files_read, note_read, sparing, unquoted, user_path
from oxinb.rows import table_of
from oxinb.wording import count, quoted


class Model:
    """An ONNX model, as `oxinb.load` returns it. The file that it came from is never written to."""

    def __init__(
        self,
        name: str,
        graph: ModelGraph,
        address: str | None = None,
        files: Sequence[Path] = (),
        adapted: Sequence[str] = (),
    ) -> None:
        self.name = name
        self._graph = graph
        self._address = address
        self._files = files
        self._adapted = adapted

    @property
    def notes(self) -> tuple[str, ...]:
        """What oxinb changed in its own copy of the file, and what it noticed that will get in the way."""
        return (*notes.obstacles(self._graph), *self._adapted)

    @property
    def inputs(self) -> pd.DataFrame:
        """What must be fed: name, type, shape."""
        return _describe(self._graph.inputs)

    @property
    def outputs(self) -> pd.DataFrame:
        """What comes back: name, type, shape."""
        return _describe(self._graph.outputs)

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator domain."""
        return {domain or "ai.onnx": version for domain, version in self._graph.opsets.items()}

    @property
    def nodes(self) -> pd.DataFrame:
        """The file's nodes, those of subgraphs included: id, name, op, domain, graph."""
        return table_of(FileNode, self._graph.file_nodes.values())

    def to_proto(self) -> ModelProto:
        """A new ModelProto with the file's node names. External weights stay references."""
        proto = self._graph.edit()
        for _, graph in walk.graphs(proto.graph):
            taken: set[str] = set()
            for node in graph.node:
                name = self._graph.file_names[node.name]
                node.name = f"{name}_{node.name}" if name in taken else name  # the runtime refuses duplicates
                taken.update(filter(None, [name]))
        return proto

    def save(self, path: PathLike) -> None:
        """Write the model as an ONNX file, never over its original. External weights are copied into `PATH.data`."""
        target, data_file = self._check_not_own(path)
        self._check_weights()
        saving.save(self.to_proto(), self._graph.weights_folder, target, data_file)

    def _settings(self) -> dict[str, object]:
        """What a saved pipeline's run.py needs to know beyond the file."""
        return {}

    def _check_weights(self) -> None:
        """Raises if they are no longer those that the model stands for."""

    def _check_not_own(self, path: PathLike) -> tuple[Path, Path]:
        """The two files that `save` would write."""
        target = user_path(path)
        if not target.name:
            raise OxinbError(f"'{path}' names no file. Give one, such as 'fixed.onnx'.")
        data_file = target.with_name(f"{target.name}.data")
        with sparing(self._files):
            check_replaceable(target, data_file)
        if self._graph.weight_files:
            saving.check_weights_replaceable(target, data_file)
        return target, data_file

    def _derive(self, proto: ModelProto, name: str, names: Mapping[str, str] | None = None) -> "Model":
        """A model from an edited copy of its graph, which it takes over. Ids in node names become the file's names."""
        names = names or self._graph.file_names
        for _, node in walk.nodes(proto.graph):
            node_id, slash, part = node.name.partition("/")
            if node_id in names:
                node.name = names[node_id] and names[node_id] + slash + part
        return Model(
            name,
            replace(self._graph, proto=proto, file_names=identify(proto), shapes={}, for_rewriting=False),
            files=list(dict.fromkeys([*self._files, *files_read()])),
        )

    def __repr__(self) -> str:
        def signature(values: Mapping[str, ValueType]) -> str:
            return ", ".join(f"{name}: {each.name} {each.shape_text}" for name, each in values.items())

        opsets = ", ".join(f"{domain} {version}" for domain, version in self.opsets.items())
        return (
            f"Model '{self.name}': {count(len(self._graph.file_names), 'node')}, opsets {opsets}\n"
            f"  inputs:  {signature(self._graph.inputs)}\n  outputs: {signature(self._graph.outputs)}"
        ) + "".join(f"\n  note:    {note}" for note in self.notes)

    def _repr_html_(self) -> str:
        return str(view("reprs.model_html")(self))


ModelLike = Model | ModelProto | bytes | PathLike


def graph_of(model: Model) -> ModelGraph:
    """The model's read-only graph, which is what the rest of oxinb works on."""
    return model._graph


def _describe(values: Mapping[str, ValueType]) -> pd.DataFrame:
    rows = [(name, each.name, each.shape_text) for name, each in values.items()]
    return pd.DataFrame(rows, columns=["name", "type", "shape"])


def load_model(model: ModelLike, *, custom_ops: PathLike | Sequence[PathLike] = ()) -> Model:
    """Load one model as `oxinb.load` does, but refuse a Pipeline or a folder that holds one."""
    if custom_ops:
        plain = load_model(model)
        graph = replace(plain._graph, custom_ops=sources.libraries(custom_ops))
        files = [*plain._files, *map(Path, graph.custom_ops)]
        return load_model(Model(plain.name, graph, plain._address, files, plain._adapted))
    if isinstance(model, Model):
        note_read(*model._files)
        return model
    if not isinstance(model, ModelProto | bytes | bytearray | memoryview | str | os.PathLike):
        raise OxinbError(
            "A model is a path, bytes, a ModelProto, 'sample:NAME' or 'hf://ORG/REPO', "
            f"not {type(model).__name__}." + " Pass one of its .stages." * hasattr(model, "stages")
        )
    file = address = None
    if isinstance(model, str | os.PathLike):
        if folder := sources.folder_at(model):
            if len(folder.layout.stages) > 1:
                raise OxinbError(
                    f"'{folder.address}' has a model in several files, and this takes one. Name one of "
                    f"{quoted(folder.layout.files)}, or pass one of oxinb.load(folder).stages."
                )
            return next(iter(load_stages(folder).values()))
        file, address = sources.locate(model), unquoted(model)
    try:
        if isinstance(model, ModelProto):
            return _prepared(ModelGraph(model).edit(), None, None)
        return _prepared(parse(read(file) if file else bytes(model)), file, address)  # type: ignore[arg-type]
    except OxinbError as error:
        subject = f"'{address}'" if address else "the model"
        raise OxinbError(f"Cannot load {subject}. {error}") from error


def load_stages(folder: sources.Folder) -> dict[str, Model]:
    """The folder's models. The last one has the note on which files were chosen."""
    try:
        stages = {name: load_model(f"{folder.address}/{file}") for name, file in folder.layout.stages.items()}
    except OxinbError as error:
        raise OxinbError(f"In the folder, oxinb chose {quoted(folder.layout.files)}. {error}") from error
    last = list(stages.values())[-1]
    last._adapted = [*folder.layout.notes, *last._adapted]
    return stages


def _prepared(proto: ModelProto, file: Path | None, address: str | None) -> Model:
    require_complete(proto)
    check_extent(proto)
    require_undamaged(proto)
    if address and address.startswith("hf://"):
        for location in {relative_name(entry.value) for _, entry in walk.external_tensors(proto)}:
            HubFile.at(address).beside(location).download()
    files = [file] if file else []
    if folder := resolve_weights(proto, file):
        files += {folder / entry.value for _, entry in walk.external_tensors(proto)}
        embed_sizes(proto, folder)
    note_read(*files)
    adapted = [*notes.adapt(proto), *notes.duplicate_names(proto)]
    name = os.fsencode(file.name).decode(errors="replace") if file else "model"
    origin = address if address and address.startswith("hf://") else str(file or "")
    return Model(name, ModelGraph(proto, folder, file_names=identify(proto), origin=origin), address, files, adapted)
