"""Rewrites the nodes for which neither DirectML nor the CPU has a kernel, where that changes no value."""

from oxinb.advice.move import Move, State
from oxinb.backends.cpu.plain_form import plain_form
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.kernels import cpu_kernels
from oxinb.rewrites.rule import Change
from oxinb.runtime.host import local_host


def _propose(state: State) -> Change | None:
    table = cpu_kernels(local_host())
    return plain_form(state.graph, table, lambda site: not directml_kernels().matches(site), exact=True)


MOVE = Move("plain-operators", _propose)
