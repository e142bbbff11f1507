"""Applies one fix without `advise`, and checks that the outputs stay the same."""

import numpy as np

import oxinb
from oxinb.advice.move import State
from oxinb.advice.moves import registry
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.session import run_once


def case_of(model, shapes=None, inputs=None, **more):
    model = oxinb.load(model)
    fed = make_inputs(graph_of(model), inputs, shapes, 0)
    return State(model, oxinb.Provider("directml"), oxinb.place(model, shapes=fed.shapes, observe=False), fed, **more)


def fixed(fix, case):
    change = fix.propose(case)
    assert change, f"{fix.name} proposes nothing"
    return case.model._derive(change.proto, "fixed")


def outputs_of(model, feeds, provider="cpu"):
    """Those of its plain form, for a model that the CPU cannot load."""
    try:
        session = oxinb.Session(model, provider, fallback=False)
    except RuntimeFailure:
        if provider != "cpu":
            raise
        return run_once(Engine.cpu(local_host()), graph_of(oxinb.load(model)), feeds)
    with session:
        return session.run(feeds)


def assert_same_outputs(expected, actual, tolerance=1e-5):
    assert list(expected) == list(actual)
    for name, value in expected.items():
        assert (value.dtype, value.shape) == (actual[name].dtype, actual[name].shape)
        np.testing.assert_allclose(actual[name], value, rtol=tolerance, atol=tolerance)


def assert_exact(fix, model, shapes=None, inputs=None):
    """Returns the fixed model."""
    case = case_of(model, shapes, inputs)
    after = fixed(fix, case)
    assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(after, case.fed.feeds))
    return after


def fix_of(module):
    """The fix that a module has, or that advise makes of its rule."""
    return getattr(module, "MOVE", None) or next(fix for fix in registry.MOVES if fix.name == module.RULE.name)
