"""The names that a graph's tensors get in the model."""

from collections.abc import Iterable, Mapping

from oxinb.builder.value import Value
from oxinb.errors import OxinbError


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise OxinbError(f"A name is text that is not empty, not {name!r}.")
    return name


class Names:
    """Nodes refer to tensors by key. A name that the user gives always wins over one that is made up."""

    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        self.given: dict[str, str] = {}
        self._hints: dict[str, str] = {}

    def new_key(self, hint: str) -> str:
        key = f"%{len(self._hints)}"
        self._hints[key] = hint
        return key

    def reserve(self, name: str, value: Value) -> None:
        if self.values.setdefault(checked_name(name), value) is not value:
            raise OxinbError(f"'{name}' already names a value ({self.values[name]}). Choose another name.")

    def give(self, value: Value, name: str) -> None:
        if self.given.get(value._key, name) != name:
            raise OxinbError(f"This value is already named '{self.given[value._key]}'. Name its identity instead.")
        self.reserve(name, value)
        self.given[value._key] = name

    def final(self, keys: Iterable[str], outputs: Mapping[str, str]) -> dict[str, str]:
        """A different name for each key. `outputs` has those of the graph's outputs."""
        names = {**self.given, **outputs}
        taken = set(self.values)
        for key in sorted(set(keys) - names.keys(), key=lambda each: int(each[1:])):
            name = self._hints[key]
            while name in taken:
                name += f"_{key[1:]}"
            taken.add(name)
            names[key] = name
        return names
