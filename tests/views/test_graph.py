"""The graph's folding, layout and drawing."""

import json
import math
import random
import re
from itertools import combinations, product
from xml.etree import ElementTree

import pytest

import oxinb
from oxinb.results.columns import Error, FusedInto
from oxinb.views.graph.colouring import colourings
from oxinb.views.graph.details import node_details
from oxinb.views.graph.embed import graph_html
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.layout import lay_out
from oxinb.views.graph.neighbourhoods import neighbourhoods
from oxinb.views.graph.network import Network
from oxinb.views.graph.payload import scene_data
from oxinb.views.graph.scene import make_scene
from oxinb.views.graph.svg import graph_svg
from oxinb.views.palette import RISING_COLOURS
from tests.helpers import AWKWARD_NAMES, awkwardly_named, case, parse
from tests.long_model import long_model


def predicted(model):
    return oxinb.place(model, observe=False)


@pytest.fixture(scope="module")
def long():
    return Network(predicted(long_model(1200)))


@pytest.fixture(scope="module")
def det():
    return Network(predicted(case("det_between_relus")))


def assert_apart(rectangles):
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations(rectangles, 2):
        assert x1 + w1 <= x2 or x2 + w2 <= x1 or y1 + h1 <= y2 or y2 + h2 <= y1


def sound_scene(network, folding, **options):
    scene = make_scene(network, folding, **options)
    assert sorted(node for box in scene.boxes for node in box.rows) == list(range(network.placed))
    assert network.placed == sum(network.placement.counts.values())
    assert_apart([(box.x, box.y, box.width, box.height) for box in scene.boxes])
    assert all(scene.boxes[arrow.source].y < scene.boxes[arrow.target].y for arrow in scene.arrows)
    return scene


def svg_texts(placement):
    return [each.text for each in ElementTree.fromstring(graph_svg(placement)).iter() if each.text]


@pytest.mark.parametrize("seed", range(10))
def test_a_layout_has_no_overlap_and_its_routes_join_their_boxes(seed):
    chance = random.Random(seed)
    sizes = [(chance.randrange(60, 240, 2), chance.choice((34, 40, 58))) for _ in range(60)]
    edges = sorted({tuple(sorted(chance.sample(range(60), 2))) for _ in range(110)})
    layout = lay_out(sizes, edges)
    boxes = [(*corner, *size) for corner, size in zip(layout.corners, sizes, strict=True)]
    assert_apart(boxes)
    assert all(0 <= x <= layout.width - w and 0 <= y <= layout.height - h for x, y, w, h in boxes)
    for (source, target), route in zip(edges, layout.routes, strict=True):
        x, y, w, h = boxes[source]
        assert route[0] == (x + w / 2, y + h)
        x, y, w, h = boxes[target]
        assert x <= route[-1][0] <= x + w and route[-1][1] == y


def test_a_large_model_opens_folded_with_its_costliest_fallback_marked(long):
    scene = sound_scene(long, Folding(long))
    assert len(scene.boxes) < 80
    (marked,) = (box for box in scene.boxes if box.flag)
    assert long.rows[marked.rows.start].name == long.placement.causes["example"][0]


def test_every_node_stays_in_one_box_whatever_is_opened_and_closed(long):
    folding, chance = Folding(long), random.Random(0)
    for _ in range(25):
        if folding.opened and chance.random() < 0.25:
            folding.close(chance.choice(folding.opened))
        else:
            chance.choice((folding.open, folding.open, folding.reveal))(chance.randrange(long.placed))
        scene = sound_scene(long, folding)
        assert [frame.rows for frame in scene.frames] == folding.opened
        for frame, box in product(scene.frames, (box for box in scene.boxes if box.rows)):
            assert (frame.y < box.y < frame.y + frame.height) == (box.rows.start in frame.rows)


def test_closing_undoes_opening(long):
    folding = Folding(long)
    before = folding.runs
    group = max(before, key=len)
    folding.open(group.start)
    assert len(folding.runs) > len(before)
    folding.close(group)
    assert folding.runs == before


def test_a_shared_drawing_of_neighbours_is_the_one_that_each_node_would_get(long):
    shared, folding = neighbourhoods(long, Folding(long)), Folding(long)
    assert len(shared["drawings"]) < long.placed / 10
    for node in range(0, long.placed, 7):
        number, members, _ = shared["nodes"][node]
        own = scene_data(long, make_scene(long, folding, only=members))
        assert set(members) == {node, *long.neighbours[node]}
        without_names = [re.sub(r"/b\d+/\w+|n\d+", "", each["markup"]) for each in (own, shared["drawings"][number])]
        assert without_names[0] == without_names[1]


def test_errors_are_coloured_by_their_tolerance(long):
    errors = [Error(9e-8, 1e-3, True), Error(9e-4, 1e-3, True), Error(9e-8, 1e-9, False), FusedInto("in 'a'")]
    legends = [colourings(long, {"error": {long.rows[0].id: each}})[-1]["legend"][-1] for each in errors]
    assert [label for label, _ in legends] == [
        "under 1% of the tolerance",
        "within the tolerance",
        "beyond the tolerance",
        "fused into another node",
    ]
    assert [colour in RISING_COLOURS for _, colour in legends] == [False, False, True, False]


def test_crossings_carry_the_bytes_of_the_transfers(det):
    labels = [arrow.label for arrow in sound_scene(det, Folding(det)).arrows if arrow.crossing]
    assert sorted(labels) == sorted(map(oxinb.wording.size, det.placement.transfers["bytes"]))
    assert len(labels) == 4


def test_constants_are_hidden_until_asked_for():
    network = Network(predicted(case("conv_small")))
    for constants in (False, True):
        scene = sound_scene(network, Folding(network), constants=constants)
        assert any(box.kind == "constant" for box in scene.boxes) == constants


def test_branches_are_groups_that_feed_their_holder_and_open():
    def branch(letter, op):
        steps = " ".join(f"{letter}{i + 1} = {op}({letter}{i})" for i in range(24))
        return f"{letter} () => (float[2] {letter}24) {{ {letter}0 = Neg(r) {steps} }}"

    branches = f"then_branch = {branch('a', 'Sin')}, else_branch = {branch('b', 'Cos')}"
    model = parse(f"g (float[2] x, bool c) => (float[2] y) {{ r = Relu(x) y = If(c) <{branches}> }}")
    network = Network(predicted(model))
    folding = Folding(network)
    scene = sound_scene(network, folding)
    joined = {tuple(scene.boxes[end].title.split(" of ")[0] for end in (a.source, a.target)) for a in scene.arrows}
    assert joined >= {pair for name in ("+ then_branch", "+ else_branch") for pair in (("Relu", name), (name, "If"))}
    folding.open(next(box.rows.start for box in scene.boxes if "then_branch" in box.title))
    assert [box.title for box in sound_scene(network, folding).boxes].count("Sin") == 24


def test_a_loop_is_drawn_with_its_body():
    network = Network(predicted(case("loop_slice_add")))
    assert {"Loop", "Slice"} <= {box.title for box in sound_scene(network, Folding(network)).boxes}


def test_a_model_whose_nodes_are_all_removed_says_so():
    placement = predicted(parse("g () => (float[1] y) <float[1] a = {1}> { y = Add(a, a) }"))
    assert set(placement.nodes["device"]) == {"removed"}
    assert "every node is folded away" in graph_html(placement)
    assert any("folded away" in text for text in svg_texts(placement))


def test_awkward_names_stay_text():
    model = awkwardly_named()
    model.graph.node[2].name = "bell\x07 \x1b <!-- </script>"
    placement = predicted(model)
    assert set(AWKWARD_NAMES[:5]) <= set(svg_texts(placement))
    page = graph_html(placement, {"</script>": {"n0": "<img src=x>"}})
    assert page.count("<script") == page.count("</script") == 2 and "<!--" not in page
    data = json.loads(re.search('json">(.*?)</script>', page)[1])
    assert AWKWARD_NAMES[0] in data["nodes"]["names"]
    assert "<script" not in data["scene"]["markup"]


def test_a_saved_placement_draws_the_same_and_says_that_it_is_recorded(det, tmp_path):
    det.placement.save(tmp_path / "saved.oxinb")
    saved = oxinb.load_run(tmp_path / "saved.oxinb")
    network = Network(saved)
    assert make_scene(network, Folding(network)) == make_scene(det, Folding(det))
    assert "".join(saved._origin().split()) in "".join("".join(svg_texts(saved)).split())


def test_numbers_of_any_size_get_a_band(long):
    numbers = [0.0, 1e-300, 2e-7, -3.0, 40.0, math.inf, math.nan]
    column = {row.id: number for row, number in zip(long.rows, numbers, strict=False)}
    found = colourings(long, {"error": column})[-1]
    labels = [found["legend"][entry][0] for entry in found["entries"][:8]]
    assert labels == ["0", "under 1e-10", "1e-7 to 1e-4", *["0.1 to 100"] * 2, *["NaN or infinite"] * 2, "no value"]
    assert found["values"][5:8] == ["inf", "NaN", ""]


def test_details_give_the_reason_the_shapes_and_the_columns(det):
    (node,) = det.fallbacks
    row = det.rows[node]
    sections = dict(node_details(det, node, {"CPU time": {row.id: 0.25}}))
    assert ("", row.detail) in sections["Why it is on the CPU, and what to do"]
    assert sections["Results"] == [("CPU time", "0.25")]
    assert sections["Inputs"][0][1].startswith("float32 [")
