"""A model as plain data, for a process that need not see the user's files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from oxinb.errors import OxinbError
from oxinb.model.model import Model, graph_of, load_model
from oxinb.wording import size

MOST_WEIGHT_BYTES = 2**29


@dataclass(frozen=True)
class PackedModel:
    """Either the model and its weights, or, where the weights are too large to travel, its `path`."""

    name: str
    proto: bytes = field(default=b"", repr=False)
    weights: dict[str, bytes] = field(default_factory=dict, repr=False)
    path: str | None = None
    custom_ops: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model) -> "PackedModel":
        graph = graph_of(model)
        files = {name: Path(graph.weights_folder or "", name) for name in graph.weight_files}
        if sum(file.stat().st_size for file in files.values()) <= MOST_WEIGHT_BYTES:
            weights = {name: file.read_bytes() for name, file in files.items()}
            return cls(model.name, model.to_proto().SerializeToString(), weights, custom_ops=graph.custom_ops)
        if not model._address:
            raise OxinbError(f"Weights over {size(MOST_WEIGHT_BYTES)} are not sent. Save the model, and scan the file.")
        return cls(model.name, path=str(model._files[0]), custom_ops=graph.custom_ops)

    @property
    def length(self) -> int:
        return len(self.proto) + sum(map(len, self.weights.values()))

    @contextmanager
    def opened(self) -> Iterator[Model]:
        if self.path and not Path(self.path).exists():
            raise OxinbError(
                f"Weights over {size(MOST_WEIGHT_BYTES)} are not sent, and the machine that got this model has no "
                f"'{self.path}'. Share the folder under the same path, or scan it without an executor."
            )
        if not self.weights:
            yield self._load(self.path or self.proto)
            return
        with tempfile.TemporaryDirectory(prefix="oxinb-scan-", ignore_cleanup_errors=True) as folder:
            own = Path(folder, f"{Path(folder).name}.onnx")  # a name that no weights file has
            own.write_bytes(self.proto)
            for name, data in self.weights.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            yield self._load(own)

    def _load(self, source: str | bytes | Path) -> Model:
        model = load_model(source, custom_ops=self.custom_ops)
        model.name = self.name
        return model
