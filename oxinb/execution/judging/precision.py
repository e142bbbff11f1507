"""Works out how exactly each of a model's values is computed, which decides the error that it is allowed."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from oxinb.graph import flow
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES
from oxinb.graph.site import Site
from oxinb.graph.staged import graphs_in
from oxinb.graph.values import ValueType, type_name, value_types
from oxinb.rewrites.opsets.inlining import as_inlined

HALVED = "halved"  # float16 against float32, which also rounds every weight
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, HALVED: 5e-2, "bfloat16": 1e-1}
_ORDER = list(TOLERANCES)  # the finest first
_EXACT_OPERATORS = (
    *MOVES,
    "Constant",
    "ConstantOfShape",
    "GatherElements",
    "GatherND",
    "SequenceAt",
    "SequenceConstruct",
)
_NEVER_ROUNDED = ("bool", "int64", "string")  # these are equal, or differ by more than any tolerance


@dataclass(frozen=True)
class Precision:
    """The coarsest arithmetic behind each value: `coarsest`, unless `finer` has another under its name."""

    coarsest: str
    finer: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        return self.finer.get(name, self.coarsest)

    @classmethod
    def of(cls, graph: ModelGraph, carry: Mapping[str, str] | None = None) -> "Precision":
        """Work it out for one model on two providers. `carry` names the output that feeds an input in later steps."""
        if len(types := float_types(graph)) < 2:
            return cls(_coarsest(*types))
        levels = flow.spread(graph := as_inlined(graph), {}, _level_after_rounding)
        if carry:
            carried = max(levels.get(output, 0) for output in carry.values())
            levels = flow.spread(graph, dict.fromkeys(carry, carried), _level_after_rounding)
        return cls._by_name({name: _ORDER[level] for name, level in levels.items()})

    @classmethod
    def between(cls, first: ModelGraph, second: ModelGraph, carry: Mapping[str, str] | None = None) -> "Precision":
        """Work it out for the outputs of two files. Where one stores numbers in a narrower type, that counts too."""
        computed, held = (
            [cls.of(graph, carry) for graph in (first, second)],
            [_storage_precision(graph) for graph in (first, second)],
        )
        by_name = {}
        for name in first.outputs.keys() & second.outputs.keys():
            one, other = ((own[name], stored[name]) for own, stored in zip(computed, held, strict=True))
            found = one[0] if one == other else _coarsest(*one, *other)
            by_name[name] = HALVED if found == "float16" and one != other else found
        return cls._by_name(by_name)

    def among(self, names: Container[str]) -> "Precision":
        """Return the same precision, with `finer` cut down to these values."""
        return replace(self, finer={name: precision for name, precision in self.finer.items() if name in names})

    @classmethod
    def _by_name(cls, precisions: Mapping[str, str]) -> "Precision":
        coarsest = _coarsest(*precisions.values())
        return cls(coarsest, {name: precision for name, precision in precisions.items() if precision != coarsest})


def float_types(graph: ModelGraph) -> set[str]:
    """Return the types of float that the model declares, stores or casts to anywhere."""
    elements = set[int]()
    for part in graphs_in(as_inlined(graph)):
        elements.update(declared.element for scope in part.scopes.values() for declared in value_types(scope).values())
        elements.update(tensor.data_type for tensor in part.stored.values())
        elements.update(
            attribute.i for node in part.nodes for attribute in node.attribute if attribute.name in ("to", "dtype")
        )
    return set(map(type_name, elements)) & TOLERANCES.keys()


def _coarsest(*precisions: str) -> str:
    return max(precisions, key=_ORDER.index, default=_ORDER[0])


def _level(value: ValueType) -> int:
    """Return a type's place in `_ORDER`, where higher is coarser."""
    return _ORDER.index(name) if (name := type_name(value.element)) in TOLERANCES else 0


def _level_after_rounding(site: Site, name: str, read: int) -> int:
    """Return an output's level: a node rounds to its output's type, unless it only moves or widens values."""
    made, op = site.type_of(name), site.node.op_type
    if made.name in _NEVER_ROUNDED:
        return 0
    taken = [_level(site.type_of(input_name)) for input_name in site.node.input]
    is_widening = op in ("Cast", "CastLike") and _level(made) <= taken[0]
    if op in _EXACT_OPERATORS or is_widening:
        return read
    return max(read, _level(made) if made.element else max(taken, default=0))


def _storage_precision(graph: ModelGraph) -> Precision:
    """Find the coarsest type that any number behind each value has had, even if only in storage."""

    def holding(site: Site, name: str, read: int) -> int:
        values = (name, *site.node.input)
        return 0 if site.type_of(name).name in _NEVER_ROUNDED else max(read, *(_level(site.type_of(n)) for n in values))

    if len(types := float_types(graph)) < 2:
        return Precision(_coarsest(*types))
    return Precision._by_name({name: _ORDER[at] for name, at in flow.spread(as_inlined(graph), {}, holding).items()})
