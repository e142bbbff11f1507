"""A group is in the CPU's colour for its fallbacks, and not for its work on shapes."""

import re

import pytest

from oxinb.views.graph.scene import Box
from oxinb.views.graph.svg import _box
from oxinb.views.palette import device_colour


@pytest.mark.parametrize(("fallback", "device"), [(False, "directml"), (True, "cpu")])
def test_a_group_that_is_mostly_on_the_cpu(fallback, device):
    group = Box("group", "+ attention", "", "", range(3), devices={"cpu": 2, "directml": 1}, fallback=fallback)
    assert re.search(r'class="tint"[^>]* fill="(#\w+)"', _box(None, group, None))[1] == device_colour(device)
