"""`advise`: finds changes that help a model on DirectML, and proves them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from oxinb.advice.budget import Budget
from oxinb.advice.candidate import Candidate
from oxinb.advice.clock import Clock
from oxinb.advice.cpu_faults import mend
from oxinb.advice.fix import COSTS, NOISE, PIN, SPLIT, STEADY_SHAPES
from oxinb.advice.fixes import no_kernel, runtimes
from oxinb.advice.fixes import outputs as output_fixes
from oxinb.advice.noise_inputs import with_noise_as_inputs
from oxinb.advice.plan import Plan
from oxinb.advice.ranking import unproven
from oxinb.advice.reference import reference_of
from oxinb.advice.report import advice_from
from oxinb.advice.result import Advice
from oxinb.advice.search import Search
from oxinb.advice.stages import advise_stages
from oxinb.advice.verification import Checked, OnDevice, Outcome, Verifier
from oxinb.arguments import amount
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import Metric, MetricLike
from oxinb.execution.stages import workloads_of
from oxinb.execution.steps import with_later_steps
from oxinb.execution.workload import TRIALS, Workload
from oxinb.graph.staged import graphs_in
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes, dimension_labels
from oxinb.model.inputs.state import Carry
from oxinb.model.model import Model, ModelLike, graph_of, load
from oxinb.model.pipeline import Pipeline
from oxinb.paths import sparing
from oxinb.rewrites.rule import Change
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import retried
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, StageProviders, labelled, stage_providers
from oxinb.runtime.session import plain_form_note
from oxinb.wording import quoted


@sparing()
def advise(
    model: ModelLike | Pipeline,
    *,
    allow: Collection[str] = (),
    provider: ProviderLike | StageProviders = DIRECTML,
    inputs: Given = None,
    shapes: Shapes | None = None,
    keep_dynamic: Collection[str] = (),
    seconds: float = 1,
    tolerance: float | None = None,
    trials: int = TRIALS,
    seed: int = 0,
    steps: int | None = None,
    carry: Carry = None,
    metric: MetricLike = None,
    threshold: float | None = None,
    outputs: Collection[str] | None = None,
    budget: float = 120,
) -> Advice:
    """Try the fixes that fit the model, check each by placement, outputs and latency, and pick the best.

    allow: what `best` may cost. "pin": fixed input sizes. "float16", "narrow": precision. "steady-shapes": a slow call
        at each change of shape. "split": it is a Pipeline, partly on the CPU. "noise": random nodes become inputs.
        "runtime": Windows ML's runtime or a plug-in provider, of those that are installed.
    outputs: keep only these.
    budget: seconds, after which nothing new is tried, and a check has 15 more. An interrupt gives the best so far too.
    keep_dynamic: dimensions that pinning leaves alone, by name, or as "x[0]" for one that has none.
    seconds: of timing for each candidate. The rest is as for `compare`. The model is not changed.
    A Pipeline gets advice for each stage, and `best` is the pipeline of their best, verified as a whole.
    """
    seconds, allow, measure = amount("seconds", seconds), _among("allow", allow, COSTS), Metric.of(metric, threshold)
    spending = Budget(amount("budget", budget))
    whole = load(model._whole if isinstance(model, Pipeline) else model)
    labels = (label for each in graphs_in(graph_of(whole)) for label in dimension_labels(each.inputs).values())
    keep, judge = _among("keep_dynamic", keep_dynamic, dict.fromkeys(labels)), Judge.of(whole, tolerance, measure)
    if PIN in allow and not keep:  # shapes that may be fixed are steady
        allow |= {STEADY_SHAPES}
    if isinstance(model, Pipeline):
        if outputs is not None:
            raise OxinbError("outputs= is for one model. Call advise on that stage, and make a Pipeline with its best.")
        if model._unsplit:
            raise OxinbError("advise made this pipeline of one model. Call it on that model instead.")
        allow -= {SPLIT}  # a stage stays one file
        workloads = workloads_of(model, inputs, shapes, seed, trials, steps, carry)
        providers = stage_providers(model.stages, provider)
        advise_one = partial(_advise, _Request(allow, keep, seconds, is_stage=True))
        return advise_stages(model, workloads, providers, judge, seconds, spending, advise_one)
    kept = _among("outputs", graph_of(whole).outputs if outputs is None else outputs, graph_of(whole).outputs)
    if not kept:
        raise OxinbError(f"outputs is empty; it can have {quoted(graph_of(whole).outputs)}.")
    workload, noise = Workload.of(whole, inputs, shapes, seed, trials, steps, carry), ""
    if lost := sorted({*workload.state.carry.values(), workload.state.logits} - kept - {"", None}):
        raise OxinbError(f"The next step needs {quoted(lost, most=3)}. Add that to outputs, or pass carry=False.")
    if NOISE in allow:
        whole, workload, noise = with_noise_as_inputs(whole, kept, workload, seed)
    request = _Request(allow, keep, seconds, output_fixes.keeping(graph_of(whole), kept), noise)
    return _advise(request, whole, workload, labelled([provider])[0], judge, spending)


@dataclass(frozen=True)
class _Request:
    """`outputs` drops those that were not asked for. `noise` says how the model's noise was made an input."""

    allow: frozenset[str]
    keep: frozenset[str]
    seconds: float
    outputs: Change | None = None
    noise: str = ""
    is_stage: bool = False  # which must stay in the runtime of the others


def _advise(
    request: _Request, model: Model, workload: Workload, chosen: Provider, judge: Judge, budget: Budget
) -> Advice:
    if chosen._kind != DIRECTML or chosen.pin or chosen.target:
        raise OxinbError(
            "advise() needs a DirectML provider with no target, and not pinned. To pin, pass allow=('pin',)."
        )
    original = wanted = Candidate(model, replace(chosen, label=""))
    if request.outputs:
        wanted = original._changed(output_fixes.fix((), asked=True), request.outputs)
    workload = with_later_steps(graph_of(wanted), workload)
    with open_experiment(wanted, workload, [chosen], fallback=False) as experiment:
        (engine,), experiment.explains = experiment.engines, False
        experiment.report("Running the original", 0)
        original._device_id = wanted._device_id = engine.adapter.device_id if engine.adapter else 0

        def verifier_by(trusted: Engine, right: Candidate) -> Verifier:
            return Verifier(experiment, retried(lambda: reference_of(trusted, right, workload)), judge)

        by_cpu = partial(verifier_by, Engine.cpu(engine.host))
        first = (verifier := by_cpu(wanted)).check(original)
        opinion, cpu_fault = first.directml.opinion, ""
        is_sound = first.on_directml is OnDevice.AGREES and not unproven(first)  # both may leave memory unwritten
        if mended := None if is_sound else mend(wanted, verifier, by_cpu):
            wanted, verifier = mended.candidate, mended.verifier
            first = verifier.check(original)
            first = first if first.objection else replace(first, cpu=mended.original)
        elif cpu_fault := opinion.text if opinion and opinion.at_fault == CPU else "":
            first = (verifier := verifier_by(engine, wanted)).check(original)
        start = first if wanted is original else verifier.check(wanted)
        if start.cpu.objection:
            raise OxinbError(f"With only those outputs, the model was not verified. {start.cpu.objection}")
        clock = Clock(verifier, request.seconds) if engine.adapter and not engine.adapter.software else None
        search = Search(verifier, request.keep, budget, clock)
        search.keep(first)
        rewritten = plain_form_note(graph_of(wanted))
        if not (verifier.reference.evaluated or rewritten) and (clock or cpu_fault or start.objection):
            search.keep(Checked(wanted._on_the_cpu(), cpu=Outcome(objection=cpu_fault)))
        if start is not first:
            search.keep(start)
        if rewritten and (change := no_kernel.FIX.propose(search.case(start))):  # nothing runs without it
            search.keep(runnable := verifier.check(start.candidate._changed(no_kernel.FIX, change)))
            start = start if runnable.cpu.objection else runnable
        (plan := Plan(search, start, request.allow, () if request.is_stage else runtimes.fixes(engine))).run()
        verifier.runs.close()
    return advice_from(plan, model.name, cpu_fault, request.noise, rewritten, is_mended=bool(mended))


def _among(argument: str, given: Collection[str], known: Collection[str]) -> frozenset[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = frozenset(map(str, given if several else [] if given is None else [given]))
    if unknown := sorted(names.difference(known)):
        raise OxinbError(f"{argument} has {quoted(unknown)}; it can have {quoted(known)}.")
    return names
