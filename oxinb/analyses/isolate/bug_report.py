"""Writes a fault up for someone who has neither oxinb nor the original model."""

import json
import textwrap
from collections.abc import Mapping

import numpy as np
import onnx

from oxinb.analyses.isolate.bundle import Bundle
from oxinb.analyses.isolate.faults import Fault, Symptom
from oxinb.analyses.isolate.privacy import weights
from oxinb.execution.judging.difference import as_tensor
from oxinb.graph import walk
from oxinb.graph.values import ValueType, declaration, is_float
from oxinb.model.model import Model
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import Stage
from oxinb.runtime.host import WINDOWSML_WHEEL
from oxinb.runtime.providers import CPU, short_name
from oxinb.wording import listing

_TITLES = {
    Symptom.CREATION: "session creation fails",
    Symptom.RUN: "the run fails",
    Symptom.CRASH: "the process crashes",
    Symptom.HANG: "it hangs",
}
_MOST_LINES, _LONGEST_LINE, _SHOWN_VALUES = 60, 300, 6


def describe(fault: Fault, engine: Engine, names: Mapping[str, str]) -> str:
    """Describe a fault in a sentence or two. It quotes no values of the user's, because it is saved."""
    doing = "creating a session" if fault.stage == Stage.CREATION else "running the model"
    if fault.kind in (Symptom.CRASH, Symptom.HANG):
        return f"{engine.title} {'crashed' if fault.kind == Symptom.CRASH else 'hung'} while {doing} ({fault.raw})."
    if fault.kind in (Symptom.CREATION, Symptom.RUN):
        return f"{engine.title} failed while {doing}. {engine.execution.explain(fault.raw, names)}"
    name, wrong = next(iter(fault.wrong.items()))
    how = wrong.found.finding or f"the error is {wrong.error:.3g}, and the tolerance {wrong.tolerance:g}"
    return f"{engine.title} gives other values for '{name}' than the CPU reference: {how}."


def bug_report(bundle: Bundle, message: str, notes: list[str], origin: Provenance, at_fault: str | None) -> str:
    """Write the report, in Markdown."""
    fault, session = bundle.fault, bundle.settings["session"]
    operators = listing(dict.fromkeys(bundle.model.nodes["op"]), most=5)
    expected, actual = (
        _sample_values(fault, at_fault == CPU != short_name(session["provider"]))
        if fault.wrong
        else ("The session is created, and the model runs.", "")
    )
    shapes = [
        f"{name}: {value.dtype} {list(value.shape)}" for name, value in bundle.feeds.items() if hasattr(value, "shape")
    ]
    machine = [
        f"{listing(origin._runtime_names())}, Python {origin.python}, oxinb {origin.oxinb}",
        origin.system + (f", through Wine {origin.wine}" if origin.wine else ""),
        origin.processor,
        *(f"{a.name}, driver {a.driver}{' (software adapter)' if a.software else ''}" for a in origin.adapters),
        f"Session: {json.dumps(session)}",
    ]
    wheel = WINDOWSML_WHEEL if origin.runtimes[0].wheel == WINDOWSML_WHEEL else "onnxruntime"
    plugin = [session["plugin"]["package"] or "the provider's library"] if "plugin" in session else []
    needs = listing([wheel, *plugin, "numpy"])
    sections = {
        "Expected": expected,
        "Actual": f"{message}\n{actual}",
        "Model": _model_text(bundle.model),
        "Inputs": "\n".join(shapes) or "See inputs.npz.",
        "Environment": "\n".join(machine),
        "To reproduce": f"python reproduce.py\n\nIt needs only {needs}, and the files beside it.\n"
        "It exits with 1 if the fault shows, 0 if it does not, and 2 if it could not test.",
        "Notes": "\n".join(notes),
    }
    provider = "CPUExecutionProvider" if at_fault == CPU else session["provider"]
    title = f"# {provider}: {_TITLES.get(fault.kind, 'wrong values')}\n\n{_as_code_block(f'Operators: {operators}')}\n"
    return title + "".join(f"\n## {heading}\n\n{_as_code_block(body)}\n" for heading, body in sections.items())


def _as_code_block(text: str) -> str:
    """Indent text, so that Markdown interprets none of the user's names."""
    return textwrap.indent(text.strip(), "    ")


def _sample_values(fault: Fault, cpu_is_wrong: bool) -> tuple[str, str]:
    """Show a few expected and actual elements, from the one that differs most."""
    name = next(iter(fault.wrong))
    expected, actual = (as_tensor(side[name])[0].ravel() for side in (fault.expected, fault.actual))
    start = 0
    if expected.size == actual.size > 0:
        gap = expected != actual
        if is_float(actual.dtype):
            with np.errstate(all="ignore"):
                gap = np.nan_to_num(np.abs(expected.astype(float) - actual.astype(float)), nan=np.inf)
            gap[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
        start = int(gap.argmax())
    shown = slice(start, start + _SHOWN_VALUES)
    on_cpu, other = (f"'{name}', flattened, from element {start}: {side[shown]}" for side in (expected, actual))
    if cpu_is_wrong:
        return f"The other provider's values. {other}", f"The CPU's values. {on_cpu}"
    return f"The CPU's values. {on_cpu}", other


def _model_text(model: Model) -> str:
    """Print the model in ONNX's text syntax, with only the type and shape of each weight."""
    proto = model.to_proto()
    hidden = {weight.name: ValueType.of_stored(weight) for weight in weights(proto)}
    for _, graph in walk.graphs(proto.graph):
        graph.value_info.extend(
            declaration(w.name, hidden[w.name]) for w in reversed(graph.initializer) if w.name in hidden
        )
        walk.remove_named(graph.initializer, hidden)
    lines = [line[:_LONGEST_LINE] for line in onnx.printer.to_text(proto).splitlines()]
    return "\n".join([*lines[:_MOST_LINES], "..."] if len(lines) > _MOST_LINES else lines)
