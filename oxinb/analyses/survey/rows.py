"""One case, placed, run on both paths, judged and timed."""

import contextlib
import math
from typing import Any

from oxinb.analyses.survey.models import Case, Undefined, build
from oxinb.analyses.survey.recipes import RECIPES
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import ProviderRun, enter, timed
from oxinb.execution.difference import difference
from oxinb.execution.judge import default_tolerance, precision_of
from oxinb.execution.timing import considerate
from oxinb.model.inputs.request import Inputs, make_inputs
from oxinb.model.model import Model, load
from oxinb.placement.node_table import REMOVED
from oxinb.placement.place import place_on
from oxinb.results.journal import Row
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML

AGREES, DIFFERS, UNCHECKED, FAILS, CRASHES = "agrees", "differs", "unchecked", "fails", "crashes"
ON_CPU, NOT_RUN, NO_KERNEL, SKIPPED = "on the CPU", "not run", "no kernel", "skipped"
SPLIT = "partly on the CPU"
FAULTS = (DIFFERS, FAILS, CRASHES)
FIGURES = [
    *("error", "tolerance", "cpu_ms", "cpu_low_ms", "cpu_high_ms"),
    *("directml_ms", "directml_low_ms", "directml_high_ms", "speedup", "speedup_low", "speedup_high"),
]
BLANK: Row = {
    **dict.fromkeys(("shape", "device", "reason", "verdict"), ""),
    **dict.fromkeys(FIGURES, math.nan),
    **dict.fromkeys(("faster", "detail"), ""),
}
_CALLS_IN_A_BUDGET, _LONGEST_BUDGET = 3, 5.0


class Surveyor:
    def __init__(self, cpu: Engine, directml: Engine, seconds: float) -> None:
        self._cpu, self._directml, self._seconds = cpu, directml, seconds
        self._placements: dict[tuple[str, str, int], Row] = {}  # the runtime places without looking at sizes

    def row(self, case: Case) -> Row:
        """Whatever goes wrong with the case is in its row."""
        row = case._asdict() | BLANK
        try:
            proto, feeds = build(case)
            row["shape"] = "x".join(map(str, feeds["x0"].shape))
            model = load(proto)
            if case[:3] not in self._placements:
                self._placements[case[:3]] = self._place(model)
            row |= self._placements[case[:3]]
            if row["device"] == REMOVED:
                raise Undefined("The runtime optimises the operator away.")
            self._run(row, model, make_inputs(model._copy, feeds, None, 0))
        except Undefined as why:
            row |= {"verdict": SKIPPED, "detail": str(why)}
        except WorkerLost as lost:
            row |= {"verdict": CRASHES, "detail": str(lost)}
        except (OxinbError, MemoryError) as error:
            row |= {"verdict": FAILS, "detail": str(error) or "Out of memory."}
        return row

    def _place(self, model: Model) -> Row:
        try:
            nodes = place_on(self._directml, model, None).nodes
        except WorkerLost:
            raise
        except OxinbError as error:
            if "Could not find an implementation" not in str(error):
                raise
            return {"device": CPU, "reason": "no-kernel"}
        nodes = nodes[nodes["device"] != REMOVED]
        on_cpu = nodes[nodes["device"] == CPU]
        if on_cpu.empty:
            return {"device": DIRECTML if len(nodes) else REMOVED}
        first = on_cpu.iloc[0]
        return {
            "device": CPU if len(on_cpu) == len(nodes) else "both",
            "reason": first["reason"],
            "detail": first["detail"],
        }

    def _run(self, row: Row, model: Model, fed: Inputs) -> None:
        with self._cpu.host.reserved(), contextlib.ExitStack() as sessions:

            def entered(engine: Engine) -> ProviderRun:
                try:
                    return enter(considerate(engine), model, fed, False, sessions)
                except WorkerLost as lost:
                    raise WorkerLost(f"{engine.title} did not survive it. {lost}") from lost

            runs = [cpu := entered(self._cpu)]
            if row["device"] != DIRECTML:
                left = ON_CPU if row["device"] == CPU else SPLIT
                row |= {"verdict": left} if cpu.session else {"verdict": NO_KERNEL, "detail": cpu.failure}
            elif self._directml.fell_back:
                row["verdict"] = NOT_RUN
            else:
                runs.append(directml := entered(self._directml))
                if directml.session and CPU in (directml.session.devices_used or ()):
                    raise RuntimeFailure("At this size the runtime gave some of the work to the CPU.")
                row |= _judged(cpu, directml, precision_of(model._copy), RECIPES[row["op"]].steps)
            row |= self._timed([each for each in runs if each.session])

    def _timed(self, runs: list[ProviderRun]) -> Row:
        if not runs:
            return {}
        # A slow operator needs longer, or it has too few rounds for a winner.
        one_call = sum(float(each.session.time(0).min()) for each in runs if each.session) / 1e3
        seconds = max(self._seconds, min(_CALLS_IN_A_BUDGET * one_call, _LONGEST_BUDGET))
        result = timed(runs, seconds, 0, lambda _doing, _fraction: None)
        row: dict[str, Any] = {}
        for each in result.latency.to_dict("records"):
            side = each["ran_on"]
            row |= {f"{side}_ms": each["median_ms"], **{f"{side}_{end}": each[end] for end in ("low_ms", "high_ms")}}
            if side == DIRECTML and len(runs) > 1:
                row |= {name: each[name] for name in ("speedup", "speedup_low", "speedup_high")}
        return row | {"faster": result.winner or ""}


def _judged(cpu: ProviderRun, directml: ProviderRun, precision: str, steps: int) -> Row:
    """The verdict, with the figures of the output that is worst against its tolerance."""
    if cpu.outputs is None or directml.outputs is None:
        return {"verdict": UNCHECKED, "detail": cpu.failure}
    rows = []
    for name, reference in cpu.outputs.items():
        found = difference(reference, directml.outputs[name])
        error, tolerance, detail = found.error, default_tolerance(found.type, precision), found.finding
        if found.mismatches and "int" in found.type:
            error, tolerance, detail = found.max_abs, float(steps), f"{detail}, by {found.max_abs:g} at most"
        verdict = AGREES if error <= tolerance else DIFFERS
        if verdict == DIFFERS and not detail:
            detail = f"error {error:.3g}, against a tolerance of {tolerance:g}"
        rows.append({"verdict": verdict, "error": error, "tolerance": tolerance, "detail": detail})
    return max(rows, key=lambda row: (row["verdict"] == DIFFERS, row["error"]))
