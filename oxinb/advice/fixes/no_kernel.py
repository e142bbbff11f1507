"""Rewrites the nodes for which neither DirectML nor the CPU has a kernel, where that changes no value."""

from oxinb.advice.fix import Case, Fix
from oxinb.backends.cpu.plain_form import plain_form
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.kernels import cpu_kernels
from oxinb.rewrites.rule import Change
from oxinb.runtime.host import local_host


def _propose(case: Case) -> Change | None:
    table = cpu_kernels(local_host())
    return plain_form(case.graph, table, lambda site: not directml_kernels().matches(site), exact=True)


FIX = Fix("plain-operators", _propose)
