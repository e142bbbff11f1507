"""What a model carries from one call to the next, and what else must change with it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES
from oxinb.graph.staged import FIRST, LATER, StagedGraph
from oxinb.graph.values import ValueType
from oxinb.model.inputs.roles import CACHE, LENGTHS, is_mask, says
from oxinb.model.inputs.usage import RECURRENT, Usage
from oxinb.wording import quoted

Carry = Mapping[str, str] | bool | None
_STATE = r"past|cache|state|memory|hidden|^[hc]_?\d*$|^[hc]_(in|prev)|^r\di$"
_NO_STATE = r"hidden_states?$|position|mask|^use_"
_MARKS = {"past", "present", "new", "next", "prev", "previous", "old", "updated", "init", "initial", "final"}
_MARKS |= {"in", "input", "out", "output", "n", "i", "o"}
_TOKENS = r"(^|[._])(input_ids?|tokens?|token_ids)$|(^|\.)ids$"


@dataclass(frozen=True)
class State:
    """carry: the output that feeds each input.  unmatched: inputs that look like state, and have no such output.

    A language model also has `tokens`, which take the best of its `logits`. The rest follow the length of its cache.
    """

    carry: Mapping[str, str] = field(default_factory=dict)
    unmatched: tuple[str, ...] = ()
    tokens: str = ""
    logits: str = ""
    masks: tuple[str, ...] = ()
    positions: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()

    @property
    def filled(self) -> set[str]:
        """The inputs that follow from the earlier calls, and must fit each other."""
        return {*self.carry, *self.masks, *self.positions, *self.lengths, *self.switches}


def state_of(graph: ModelGraph, carry: Carry = None) -> State:
    """By the usual conventions; or with the user's `carry` in place of the pairs that those would give."""
    inputs = graph.inputs
    if carry is False or (isinstance(carry, Mapping) and not carry):
        return State()
    pairs, unmatched = _recognised(graph) if carry is None or carry is True else (_checked(graph, carry), [])
    if not pairs:
        return State(unmatched=tuple(unmatched))
    free = {name: each for name, each in inputs.items() if name not in pairs and each.kind == "tensor"}
    stateful = _of_stateful_stages(graph, pairs, free)
    tokens = token_input(stateful) or token_input(free)
    outputs = _outputs_of_each_step(graph, pairs)
    logits = [name for name, each in outputs.items() if name not in pairs.values() and "float" in each.name]
    logits = [name for name in logits if says(name, "logit|log_?prob|scores")] or logits * (len(logits) == 1)
    is_language = bool(tokens and logits and (inputs[tokens].dims or (0,))[-1] in (1, *_open_dims(inputs[tokens])))
    # In one file with its encoder, only the decoder's mask grows.
    others = "encoder" if not says(tokens.rpartition(".")[2], "decoder") else r"^(?!.*decoder)"
    own = [name for name in stateful if not says(name, others) and (is_language or any(says(n, CACHE) for n in pairs))]
    integers = [name for name in own if "int" in free[name].name and name != tokens]
    return State(
        pairs,
        (),
        *((tokens, logits[0]) if is_language else ("", "")),
        masks=tuple(n for n in own if is_mask(n) and (dims := free[n].dims) and dims[-1] in _open_dims(free[n])),
        positions=tuple(name for name in integers if says(name, "position|pos_ids") and free[name].dims != ()),
        lengths=tuple(name for name in integers if says(name, LENGTHS) and says(name, "past|total|seqlens")),
        switches=tuple(name for name in own if "bool" in free[name].name and says(name, CACHE)),
    )


def _of_stateful_stages(
    graph: ModelGraph, carried: Collection[str], free: dict[str, ValueType]
) -> dict[str, ValueType]:
    """An encoder's mask and tokens stay as they are, whatever they are called."""
    if not isinstance(graph, StagedGraph):
        return free
    taken = [part.inputs.values() for part in graph.parts if any(name in carried for name in part.inputs.values())]
    return {name: each for name, each in free.items() if any(name in names for names in taken)}


def _outputs_of_each_step(graph: ModelGraph, carried: Collection[str]) -> Mapping[str, ValueType]:
    """Those of the first stage with state, and of the stages after it. An encoder's are not the tokens' scores."""
    if not isinstance(graph, StagedGraph):
        return graph.outputs
    parts = dropwhile(lambda part: not any(name in carried for name in part.inputs.values()), graph.parts)
    given = {name for part in parts for name in part.outputs.values()}
    return {name: each for name, each in graph.outputs.items() if name in given}


def token_input(inputs: Mapping[str, ValueType]) -> str:
    """The one that takes a decoder's tokens; empty if there is none."""
    found = [name for name, each in inputs.items() if "int" in each.name and says(name, _TOKENS)]
    return max(reversed(found), key=lambda name: says(name, "decoder"), default="")


def misfit(taker: ValueType, giver: ValueType) -> str:
    """Why a value of the one declaration cannot be fed to the other; empty if it may."""
    if "unknown" not in (taker.name, giver.name) and taker.name != giver.name:
        return f"one is {taker.name}, and the other {giver.name}"
    if taker.dims is None or giver.dims is None:
        return ""
    fixed = ((a, b) for a, b in zip(taker.dims, giver.dims, strict=False) if isinstance(a, int) and isinstance(b, int))
    if len(taker.dims) != len(giver.dims) or any(a != b for a, b in fixed):
        return f"one has the shape {taker.shape_text}, and the other {giver.shape_text}"
    return ""


def handed_over(first: ModelGraph, later: ModelGraph) -> dict[str, str]:
    """The output of a decoder without a cache that fills each cache of its twin. Empty if they are no such pair."""
    by_stem = {_stem(name): name for name in first.outputs}
    caches = [name for name, each in later.inputs.items() if says(name, CACHE) and "float" in each.name]
    found = {name: by_stem[_stem(name)] for name in caches if _stem(name) in by_stem and name not in first.inputs}
    is_twin = token_input(later.inputs) in first.inputs and later.outputs.keys() <= first.outputs.keys()
    return found if is_twin and len(found) == len(caches) else {}


def _open_dims(declared: ValueType) -> list[Any]:
    return [0] if declared.dims is None else [dim for dim in declared.dims if not isinstance(dim, int)]


def _checked(graph: ModelGraph, carry: Any) -> dict[str, str]:
    if not (isinstance(carry, Mapping) and all(isinstance(each, str) for each in carry.values())):
        raise OxinbError(f"carry names the output that feeds each input, as in {{'state': 'stateN'}}; not {carry!r}.")
    for name, output in carry.items():
        for kind, wanted, known in (("input", name, graph.inputs), ("output", output, graph.outputs)):
            if wanted not in known:
                raise OxinbError(f"carry names the {kind} '{wanted}'. The model's {kind}s are {quoted(known)}.")
        if why := misfit(graph.inputs[name], graph.outputs[output]):
            raise OxinbError(f"carry cannot feed the input '{name}' from the output '{output}': {why}.")
    return dict(carry)


def _recognised(graph: ModelGraph) -> tuple[dict[str, str], list[str]]:
    pairs, unmatched = dict[str, str](), list[str]()
    if isinstance(graph, StagedGraph):
        for part in graph.parts:
            own, rest = _recognised(part.graph)
            pairs |= {part.inputs[name]: part.outputs[output] for name, output in own.items()}
            unmatched += (part.inputs[name] for name in rest)
        decoders = {part.when: part for part in graph.parts}
        if LATER in decoders:  # it takes the cache of the encoder's output too, and does not give that back
            first, later = decoders[FIRST], decoders[LATER]
            pairs |= {later.inputs[n]: first.outputs[o] for n, o in handed_over(first.graph, later.graph).items()}
        free = {name: output for name, output in pairs.items() if name in graph.inputs and output in graph.outputs}
        return free, [name for name in unmatched if name in graph.inputs]
    is_recurrent = any(node.op_type in RECURRENT for node in graph.nodes)
    by_stem = {_stem(name): name for name in reversed(graph.outputs)}
    for name, declared in graph.inputs.items() if len(graph.inputs) > 1 else ():
        if "float" not in declared.name:
            continue
        followed = _recurrent_outputs(graph, name) if is_recurrent else None
        if followed is None and (not says(name, _STATE) or says(name, _NO_STATE)):
            continue
        candidates = [by_stem.get(_stem(name)), by_stem.get(_stem(name.removesuffix("0"))), *(followed or ())]
        free_outputs = (each for each in candidates if each and each not in pairs.values())
        if output := next((each for each in free_outputs if not misfit(declared, graph.outputs[each])), None):
            pairs[name] = output
        elif followed is not None or says(name, "past|cache|(?<!hidden_)state"):
            unmatched.append(name)
    return pairs, unmatched


def _stem(name: str) -> tuple[str, ...]:
    """What `past_key_values.0.key` shares with `present.0.key`, `state` with `stateN`, and `h` with `hn`."""
    name = re.sub(r"(past|present)_key_values?(?=[._])|(?<=^[hc])n$", "", name)
    return tuple(word for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)) if word not in _MARKS)


def _recurrent_outputs(graph: ModelGraph, name: str) -> list[str] | None:
    """The outputs that hold the last state of a layer whose first state the input is. None if it is no such state."""
    layers = [
        (site.node, at) for site, at in Usage(graph).readers(name) if site.node.op_type in RECURRENT and at in (5, 6)
    ]
    reached = {each for node, at in layers for each in node.output[at - 4 : at - 3] if each}
    for node in graph.nodes if layers else ():
        if node.op_type in MOVES and reached.intersection(node.input):
            reached.update(node.output)
    return [output for output in graph.outputs if output in reached] if layers else None
