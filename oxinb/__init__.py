"""Where, why, how fast and how accurately an ONNX model runs on DirectML.

Only the names below are public. The modules behind them may change in any release.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from oxinb import libraries as _libraries  # noqa: F401 - first, to explain an onnx that cannot be loaded

# isort: split
from oxinb.advice.advise import advise
from oxinb.advice.candidate import Candidate
from oxinb.advice.result import Advice
from oxinb.analyses.compare.compare import compare
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.two_files import compare_models
from oxinb.analyses.hunt.result import Hunt
from oxinb.analyses.isolate.isolate import isolate
from oxinb.analyses.isolate.result import Isolation
from oxinb.analyses.layers.layer_errors import layer_errors
from oxinb.analyses.layers.result import LayerErrors
from oxinb.analyses.profile.profile import profile
from oxinb.analyses.profile.result import Profile
from oxinb.analyses.scan.result import Scan
from oxinb.analyses.scan.scan import scan
from oxinb.analyses.side_by_side.side_by_side import SideBySide, side_by_side
from oxinb.analyses.survey.result import Survey, SurveyChanges
from oxinb.analyses.survey.survey import survey
from oxinb.analyses.sweep.result import Sweep
from oxinb.analyses.sweep.sweep import sweep
from oxinb.backends.catalogue.differences import basic_differences
from oxinb.backends.catalogue.table import operators
from oxinb.backends.registry import devices
from oxinb.builder.graph import Graph
from oxinb.errors import OxinbError, OxinbWarning
from oxinb.execution.generation import Generation
from oxinb.execution.session import Session
from oxinb.model.inputs.pictures import Pictures
from oxinb.model.loading import load
from oxinb.model.model import Model
from oxinb.model.pipeline import Pipeline
from oxinb.placement.place import place
from oxinb.placement.result import Placement
from oxinb.placement.target_comparison import TargetComparison, compare_targets
from oxinb.results.result import Result, load_run
from oxinb.runtime.providers import Provider
from oxinb.views.charts.operators import plot_opsets
from oxinb.widgets.explore import explore
from oxinb.widgets.operators import explore_operators

if TYPE_CHECKING:
    from oxinb.widgets.explorer import Explorer

__all__ = [  # noqa: RUF022 - grouped as a table of contents
    # Models and machines
    "load",
    "Model",
    "Pipeline",
    "Graph",
    "Pictures",
    "devices",
    "Provider",
    "Session",
    "Generation",
    # Questions
    "place",
    "compare_targets",
    "compare",
    "compare_models",
    "layer_errors",
    "sweep",
    "survey",
    "scan",
    "profile",
    "isolate",
    "advise",
    "explore",
    "side_by_side",
    # Operators
    "operators",
    "explore_operators",
    "plot_opsets",
    "basic_differences",
    # Answers
    "Result",
    "Placement",
    "TargetComparison",
    "Comparison",
    "Advice",
    "Candidate",
    "LayerErrors",
    "Sweep",
    "Scan",
    "Survey",
    "SurveyChanges",
    "Hunt",
    "Profile",
    "Isolation",
    "SideBySide",
    "Explorer",
    "load_run",
    # Trouble
    "OxinbError",
    "OxinbWarning",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "Explorer":  # which is imported late, so that importing oxinb loads no widget library
            raise AttributeError(f"module 'oxinb' has no attribute '{name}'")
        return pkgutil.resolve_name("oxinb.widgets.explorer:Explorer")
