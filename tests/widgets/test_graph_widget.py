"""The Python side of the graph widget."""

import gc
import json
import weakref

import pytest

import oxinb
from oxinb.widgets.graph import GraphWidget
from tests.helpers import case
from tests.long_model import long_model


@pytest.fixture(scope="module")
def long():
    return oxinb.place(long_model(1200), observe=False)


@pytest.fixture
def widget(long):
    widget = GraphWidget()
    widget.show(long)
    return widget


def small():
    return oxinb.place(case("conv_small"), observe=False)


def id_of(placement, name):
    return placement.nodes.set_index("name")["id"][name]


def drawn(widget, id):
    return f'data-node="{id}"' in json.loads(widget._scene)["markup"]


def ask(widget, action):
    node = json.loads(widget._nodes)["ids"].index(widget.selected)
    widget._handle_custom_msg({"action": action, "node": node}, [])


def test_it_opens_on_the_costliest_fallback(widget, long):
    assert widget.selected == id_of(long, long.causes["example"][0]) == json.loads(widget._details)["id"]
    assert drawn(widget, widget.selected)
    widget.show(small())
    assert widget.selected == ""
    assert json.loads(widget._nodes)["verdict"].startswith("No fallback")


def test_selecting_reveals_a_node_and_collapsing_hides_it_again(widget, long):
    id = id_of(long, "/b77/matmul")
    assert not drawn(widget, id)
    widget.selected = id
    assert drawn(widget, id)
    widget._handle_custom_msg({"action": "close", "node": 0}, [])
    assert not drawn(widget, id)


def test_a_neighbourhood_is_shown_alone(widget, long):
    widget.selected = id_of(long, "/b77/neg")
    whole = widget._scene
    ask(widget, "neighbourhood")
    shown = {name for name, id in zip(long.nodes["name"], long.nodes["id"], strict=True) if drawn(widget, id)}
    assert shown == {f"/b77/{name}" for name in ("act", "gate", "mul", "neg", "exp", "add")}
    ask(widget, "whole")
    assert widget._scene == whole


def test_a_placement_comes_back_as_it_was_left(widget, long):
    widget.selected = id = id_of(long, "/b77/matmul")
    scene = widget._scene
    widget.show(small())
    widget.show(long)
    assert widget._scene is scene and widget.selected == id


def test_new_columns_send_no_new_layout(widget, long):
    changed = set()
    widget.observe(lambda change: changed.add(change["name"]))
    widget.show(long, {"error": {widget.selected: 0.5}}, colour="error")
    assert changed == {"_colourings", "_details", "colour"}
    widget.show(long)
    assert widget.colour == "device"


def test_unknown_nodes_and_colours_are_refused_and_change_nothing(widget):
    before = widget.get_state()
    with pytest.raises(oxinb.OxinbError, match="no node with the id 'nope'"):
        widget.selected = "nope"
    with pytest.raises(oxinb.OxinbError, match="Choose from 'device', 'reason'"):
        widget.show(small(), colour="speed")
    assert widget.get_state() == before


@pytest.mark.slow
def test_placements_that_are_no_longer_shown_can_be_freed(widget, long):
    widget.show(placement := small())
    widget.show(long)
    reference = weakref.ref(placement)
    del placement
    gc.collect()
    assert reference() is None
