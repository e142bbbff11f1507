"""A model that `advise` has made, with the provider options that it needs."""

import copy
from dataclasses import replace
from functools import cached_property

from onnx import ModelProto, ValueInfoProto, helper

from oxinb.advice.generator_folder import Generator
from oxinb.advice.move import QUANTISED, Move
from oxinb.backends.plugins.known import package_of
from oxinb.backends.registry import execution_for
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.splitting import split
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import ValueType
from oxinb.model.code.render import code_for
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.one_buffer import shared_cache
from oxinb.model.inputs.state import State
from oxinb.model.io.detached import DetachedWeights
from oxinb.model.model import Model, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import PathLike, files_read, user_path
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import CPU, DEFAULT, DIRECTML, LEVELS, Provider

ORIGINAL, STAY_ON_CPU = "original", "stay on the CPU"
ONE_BUFFER = (
    "After the first call, DirectML is right only with each past and its present bound to one buffer, as "
    "onnxruntime-genai does. Advice for a fixed cache (max_length=) gives a loop that needs no such care."
)


class Candidate(Model):
    """A Model, with the `provider` to run it on, the names of its `fixes`, and their `changes` in sentences."""

    def __init__(self, model: Model, provider: Provider, device_id: int | None = 0) -> None:
        files = list(dict.fromkeys([*model._files, *files_read()]))
        super().__init__(model.name, graph_of(model), model._address, files)
        self.provider = provider
        self._fixes, self._changes, self._permissions = tuple[str, ...](), tuple[str, ...](), tuple[str, ...]()
        self._is_rounded = False
        self._device_id = device_id
        self._original_name = model.name
        self._on_cpu = frozenset[str]()  # values whose nodes run in stages of their own, on the CPU
        self._reduced = Change("").reduced
        self._prompt: tuple[State, Feeds] | None = None  # a language model's, from which its static graphs are made
        self._weights_stamp: object = _weights_stamp_of(model)
        self._store: DetachedWeights | None = None  # holds weights on disk that belong in the file

    @property
    def fixes(self) -> list[str]:
        """The names of the fixes, in the order in which they were made."""
        return list(dict.fromkeys(self._fixes))

    @property
    def changes(self) -> list[str]:
        """A sentence for each change."""
        return list(self._changes)

    @property
    def code(self) -> str:
        """Plain onnxruntime code that opens the saved model as it was verified."""
        return self._code("model.onnx")

    def code_for(self, language: str, *, on_device: bool = False) -> str:
        """Return code that runs it, saved as model.onnx, as it was verified: "python", "csharp" or "cpp".

        on_device: in Python, leave the outputs in the GPU's memory, and take inputs from there too.
        With a cache of fixed length it is the loop that generates, from the folder that `save` writes.
        """
        return self._code("model.onnx", language, on_device)

    def save(self, path: PathLike) -> None:
        """Write the model as an ONNX file. If the file alone is not enough, print what else is needed.

        With a cache of fixed length `path` is a folder, whose run.py has `generate(ids, max_tokens)`.
        """
        if self.provider.max_length:
            self._generator.save(path)
            return
        super().save(path)
        if note := self._saving_note(path):
            print(note)

    @property
    def _is_quantised(self) -> bool:
        return not QUANTISED.isdisjoint(self._permissions)

    @property
    def _label(self) -> str:
        """Its name in the table of advice."""
        return STAY_ON_CPU if self.provider._kind == CPU else " + ".join(self.fixes) or ORIGINAL

    def _changed(self, *made: tuple[Move, Change]) -> "Candidate":
        """Return a copy with these changes, each of which was proposed on the result of the one before."""
        other = self._copy()
        for move, change in made:
            other.provider = replace(other.provider, **change.options)
            other._fixes, other._changes = (*other._fixes, move.name), (*other._changes, change.description)
            other._permissions = tuple(filter(None, dict.fromkeys((*other._permissions, move.permission))))
            other._is_rounded, other._on_cpu = other._is_rounded or move.rounds, other._on_cpu | change.on_cpu
            other._reduced = {**other._reduced, **change.reduced}
        if proto := next((change.proto for _, change in reversed(made) if change.proto), None):
            graph = graph_of(self._derive(_with_metadata(proto, graph_of(self).proto), self.name))
            other._set_graph(self._store.detach(graph) if self._store else graph)
        other.name, other._address = f"{self._original_name} after {' + '.join(other.fixes)}", None
        return other

    def _set_graph(self, graph: ModelGraph) -> None:
        """Replace the graph. Unchanged weight files keep their first stamp, so a later edit still shows."""
        before, self._graph = self._graph, graph
        if graph.weight_files != before.weight_files:
            self._weights_stamp = _weights_stamp_of(self)

    def _for_the_cpu(self) -> "Candidate":
        """Return a copy whose provider is the CPU."""
        other = self._copy()
        other.provider = Provider(CPU)
        return other

    def _copy(self) -> "Candidate":
        other = copy.copy(self)
        vars(other).pop("_delivered", None)
        return other

    def _split(self, graph: ModelGraph) -> tuple[StagedGraph, dict[str, Provider]]:
        """Cut its graph, or one derived from that, into stages. Returns them, and each stage's provider."""
        whole = split(graph, self._on_cpu, (DIRECTML, CPU))
        return whole, {part.name: Provider(CPU) if CPU in part.name else self.provider for part in whole.parts}

    @cached_property
    def _delivered(self) -> "Candidate | Pipeline":
        """The form that the user gets: with its weights inside it again, and as a Pipeline if it is split."""
        if self._store:
            whole = self._copy()
            whole._store = None
            whole._set_graph(self._store.attach(self._graph))
            return whole._delivered
        return self._pipeline() if self._on_cpu else self

    @property
    def _generator(self) -> Generator:
        """What saves it as a folder and writes its code, if its cache has a fixed length."""
        if not (self._prompt and self.provider.max_length):
            raise OxinbError("This decoder generates as a part of its pipeline. Use the pipeline's advice.best.")
        return Generator(graph_of(self), [self], *self._prompt, self.provider.max_length)

    def _pipeline(self) -> Pipeline:
        """Make a Pipeline of a candidate that keeps some nodes on the CPU."""
        whole, providers = self._split(graph_of(self))
        models = {part.name: Model(part.name, part.graph, files=self._files) for part in whole.parts}
        stages = {name: Candidate(model, providers[name], device_id=self._device_id) for name, model in models.items()}
        return Pipeline._cut_from(self, whole, stages)

    def _check_weights(self) -> None:
        """Raise if the weight files have changed since it was verified."""
        if _weights_stamp_of(self) != self._weights_stamp:
            raise OxinbError(
                f"The weights of '{self._original_name}' have changed on disk since this fix was verified. "
                "Load the model again, and call oxinb.advise on it."
            )

    def _saving_note(self, path: PathLike) -> str:
        """Say what the saved file needs besides, with the code for that. Empty if it needs nothing."""
        if self._needs_one_buffer:
            need = "its cache in one buffer"
        elif self.provider._kind == CPU:
            return f"Run this model on the CPU:\n\n{self._code(path)}"
        elif self.provider._kind != DIRECTML or self.provider.runtime != DEFAULT:
            need = "another runtime"
        elif replace(self.provider, name=DIRECTML, label="") != Provider(DIRECTML):
            need = "session options"
        else:
            return ""
        return f"This model needs {need}, which an ONNX file cannot ask for. Open it like this:\n\n{self._code(path)}"

    def _settings(self) -> dict[str, object]:
        """Describe its session for the code templates."""
        provider = self.provider
        adapter = {} if self._device_id is None else {"device_id": self._device_id}  # none: the fastest
        directml = ("DmlExecutionProvider", {**adapter, **provider._options})
        settings: dict[str, object] = {
            "provider": ("CPUExecutionProvider", {}) if provider._kind == CPU else directml,
            "config": execution_for(provider).session_config(provider),
            "level": LEVELS[provider.optimization],
            "threads": provider.threads,
        }
        if provider._kind not in (CPU, DIRECTML):
            plugin = {"package": package_of(provider._kind), "device": self._device_id or 0}
            return settings | {"provider": (provider._kind, {}), "plugin": plugin}
        return settings | ({} if provider.runtime == DEFAULT else {"runtime": provider.runtime})

    def _code(self, path: PathLike, language: str = "python", on_device: bool = False) -> str:
        """Write the code that opens it from `path`."""
        if self.provider.max_length:
            return self._generator.code_for(language)
        graph = graph_of(self)
        fed = [*graph.inputs, *sorted(graph.defaults)]
        ports = {"inputs": {name: name for name in fed}, "outputs": {name: name for name in graph.outputs}}
        stage = {"file": str(user_path(path)), **ports, **self._settings()}
        code = code_for(language, [stage], list(graph.outputs), on_device)
        return f"{'#' if language == 'python' else '//'} {ONE_BUFFER}\n{code}" if self._needs_one_buffer else code

    @property
    def _needs_one_buffer(self) -> bool:
        """True if DirectML is right only when its past and present caches share a buffer."""
        return self.provider._kind == DIRECTML and not self.provider.max_length and bool(shared_cache(graph_of(self)))


def _weights_stamp_of(model: Model) -> object:
    try:
        return graph_of(model).weights_stamp()
    except OSError:
        return None


def _with_metadata(proto: ModelProto, source: ModelProto) -> ModelProto:
    """Copy the metadata and declarations of `source` into `proto`, since rewriting libraries lose them."""
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(proto, name, getattr(source, name))
    proto.graph.name, proto.graph.doc_string = source.graph.name, source.graph.doc_string
    for new, old in ((proto, source), (proto.graph, source.graph)):
        del new.metadata_props[:]
        new.metadata_props.extend(old.metadata_props)
    for values, before in ((proto.graph.input, source.graph.input), (proto.graph.output, source.graph.output)):
        by_name = {declared.name: declared for declared in before}
        for value in (declared for declared in values if declared.name in by_name):
            _restore_declaration(value, by_name[value.name])
    return proto


def _restore_declaration(value: ValueInfoProto, old: ValueInfoProto) -> None:
    """Restore an input's or output's old declaration, but keep the sizes that a fix pinned or freed."""
    new = ValueType.of(value.type)
    if new.name != ValueType.of(old.type).name:
        return
    value.CopyFrom(old)
    if new.kind == "tensor" and new.dims is not None:
        shape = value.type.tensor_type.shape
        if len(shape.dim) != len(new.dims) or not new.dims:
            shape.CopyFrom(helper.make_tensor_type_proto(new.element, new.dims).tensor_type.shape)
        for dim, size in zip(shape.dim, new.dims, strict=True):
            if isinstance(size, int):
                dim.dim_value = size
            elif size and dim.HasField("dim_value"):
                dim.dim_param = size
