"""Undoes what the runtime did to its saved graph only because the CPU lacked a kernel."""

import re

from onnx import GraphProto, NodeProto, TensorProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import sort_nodes
from oxinb.graph.values import UNKNOWN
from oxinb.placement.optimised.linking import INLINED, possible_producers, restore_inlined_names, surviving_ids

_CASTS = ("Cast", "CastLike")
_INNER_VALUE = re.compile(r"_inlfunc_([A-Za-z0-9]+)_")


def _before_identities(name: str, producers: dict[str, NodeProto]) -> str:
    while name in producers and producers[name].op_type == "Identity":
        name = producers[name].input[0]
    return name


def restore_casts(file: ModelGraph, placed: GraphProto) -> None:
    """After partitioning the runtime cancels Casts that follow each other, its own float16 ones too. Put them back.

    Each input of a surviving node gets the chain of Casts that it has in the file.
    """
    in_file = file.producers
    if not any(node.op_type in _CASTS for node in in_file.values()):
        return
    restore_inlined_names(file, placed)
    in_graph = walk.producers(placed)
    homes = {name: graph for _, graph in walk.graphs(placed) for name in walk.defined(graph)}
    constants = {name for _, graph in walk.graphs(placed) for name in walk.weight_names(graph)}
    graphs = dict(walk.graphs(placed))

    def element(name: str) -> int:
        return file.declared.get(name, UNKNOWN).element

    def twin(cast: NodeProto, read: str) -> NodeProto | None:
        """The runtime merges equal nodes of one graph."""
        graph = graphs.get(file.file_nodes[cast.name].graph, homes[read])
        alike = (node for node in graph.node if node.op_type == cast.op_type and node.input[0] == read)
        return next(
            (node for node in alike if (node.attribute, node.input[1:]) == (cast.attribute, cast.input[1:])), None
        )

    def restored(name: str, read: str) -> str:
        """The placed graph's name for the file's value `name`, where a node now reads `read` instead."""
        cast = in_file.get(name)
        if name in homes or cast is None or cast.op_type not in (*_CASTS, "Identity", "Dropout") or read in constants:
            return name if name in homes and name != read and _is_cast_of(name, read, in_graph) else read
        before = restored(cast.input[0], read)
        if cast.op_type != "CastLike" and element(cast.input[0]) == element(name):
            return before
        if existing := twin(cast, before):
            return existing.output[0]
        if cast.op_type == "Cast" and before == read and element(read) == element(name) != element(cast.input[0]):
            return read  # merged with an equal Cast
        graph = homes[name] = graphs.get(file.file_nodes[cast.name].graph, homes[before])
        others = [_stand_in(other, element(name), graph, homes, in_file) for other in cast.input[1:]]
        graph.node.append(walk.copy_of(cast, [before, *others]))
        in_graph[name] = graph.node[-1]
        return name

    nodes = [node for _, node in walk.nodes(placed)]
    for position, node_id in surviving_ids(file, nodes).items():
        node = nodes[position]
        for index, name in enumerate(file.by_id[node_id].input[: len(node.input)]):
            if name and node.input[index] and node.input[index] != name:
                node.input[index] = restored(name, node.input[index])
    for graph in graphs.values():
        for name in (output.name for output in graph.output):
            maker = in_graph.get(name)
            cast = in_file.get(name if maker and maker.op_type == "Identity" else _before_identities(name, in_file))
            if cast and maker and cast.op_type == "Cast" != maker.op_type and cast.input[0] not in homes:
                maker.output[list(maker.output).index(name)] = cast.input[0]
                graph.node.append(cast)
                graph.node[-1].output[0] = name
    sort_nodes(placed)


def _is_cast_of(name: str, source: str, producers: dict[str, NodeProto]) -> bool:
    while name in producers and producers[name].op_type in _CASTS and name != source:
        name = producers[name].input[0]
    return name == source


def _stand_in(
    name: str, element: int, graph: GraphProto, present: dict[str, GraphProto], producers: dict[str, NodeProto]
) -> str:
    """CastLike's second input gives only a type, so the runtime drops it once the node is a Cast."""
    name = name if name in present else _before_identities(name, producers)
    if name in present:
        return name
    graph.initializer.append(TensorProto(name=f"{name}/type{len(graph.initializer)}", data_type=element, dims=[0]))
    return graph.initializer[-1].name


def collapse_expansions(file: ModelGraph, placed: GraphProto) -> None:
    """Turn expanded function operators back into one node each, in place. They are left unsorted.

    The CPU wheel expands every operator that it has no kernel for, such as a float16 Softmax, but DirectML may
    take it whole. Every node of `file` has a name, so those without one came from an expansion.
    """
    if all(node.name for _, node in walk.nodes(placed)):
        return
    restore_inlined_names(file, placed)
    _name_exposed_values(file, placed)
    present = {name: graph for _, graph in walk.graphs(placed) for name in walk.defined(graph)}

    def collapse(graph: GraphProto) -> None:
        for node in graph.node:
            for _, body in walk.bodies(node) if node.name else ():
                collapse(body)
        nodes = [node for node in graph.node if node.name]
        if len(nodes) < len(graph.node):
            for group in walk.connected([node for node in graph.node if not node.name], _INNER_VALUE.match):
                whole = _whole(group, graph, file, present)
                nodes += [whole] if whole else group
            walk.replace_nodes(graph, nodes)

    collapse(placed)


def _name_exposed_values(file: ModelGraph, placed: GraphProto) -> None:
    """Where a body's last Cast was cancelled, its reader has an inner value in place of the operator's output."""
    nodes = [node for _, node in walk.nodes(placed)]
    made = {name for node in nodes for name in node.output}
    names = {
        read: wanted
        for position, node_id in surviving_ids(file, nodes).items()
        for read, wanted in zip(nodes[position].input, file.by_id[node_id].input, strict=False)
        if _INNER_VALUE.match(read) and not _INNER_VALUE.match(wanted) and wanted not in made
    }
    walk.rename_values(placed, names)


def _whole(
    group: list[NodeProto], graph: GraphProto, file: ModelGraph, present: dict[str, GraphProto]
) -> NodeProto | None:
    """The node that `group` was expanded from; None where that cannot be told."""
    read = [name for node in group for name in walk.reads(node)]
    made = [name for node in group for name in node.output]
    inputs = list(dict.fromkeys(name for name in read if name not in made and not _INNER_VALUE.match(name)))
    outputs = [name for name in made if name and not _INNER_VALUE.match(name)]
    named = {found[1] for name in (*made, *read) if (found := _INNER_VALUE.match(name))}  # several, where they nest
    candidates = possible_producers(file, outputs[0]) if outputs else ()
    # A body of one node has no inner value to name it.
    original = next((each for each in candidates if each.op_type in named or not (named or _is_plain(each))), None)
    if original is None:
        # Made by the optimiser: a fused Gelu, or an operator that a Transpose was moved past.
        return helper.make_node(op := named.pop(), inputs, outputs, name=op) if len(named) == 1 and outputs else None
    wanted = [_before_identities(name, file.producers) if name not in present else name for name in original.input]
    spare = [name for name in inputs if name not in wanted]
    for index, name in enumerate(wanted):
        if name and name not in inputs and spare:
            wanted[index] = spare.pop(0)
        elif name and name not in inputs:
            wanted[index] = _stand_in(
                name, walk.attributes(group[-1]).get("to", TensorProto.FLOAT), graph, present, file.producers
            )
    whole = walk.copy_of(original, wanted)
    if len(whole.output) == 1:
        whole.output[0] = outputs[0]
    if whole.op_type == "SequenceMap":
        _take_optimised_body(whole, group)
    return whole


def _take_optimised_body(mapping: NodeProto, group: list[NodeProto]) -> None:
    """The runtime optimises a SequenceMap's body before it wraps that in a Loop, whose own nodes have no names."""
    ((_, body),) = walk.bodies(mapping)
    loop = next(each for node in group for _, each in walk.bodies(node))
    # Where the last Cast was cancelled, the Loop collects an inner value.
    collected = (walk.producers(loop)[each.name].input[1] for each in loop.output[1:])
    walk.rename_values(loop, {name: output.name for name, output in zip(collected, body.output, strict=True)})
    for _, node in walk.nodes(loop):
        node.name = INLINED.sub("", node.name)
    walk.replace_nodes(body, [node for node in loop.node if node.name])
    del body.initializer[:]
    body.initializer.extend(loop.initializer)


def _is_plain(node: NodeProto) -> bool:
    return node.op_type in ("If", "Identity", "Dropout", "Cast")
