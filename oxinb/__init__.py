"""Where, why, how fast and how accurately an ONNX model runs on DirectML.

Only the names below are public. The modules behind them may change in any release.
"""

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.fixes.advice import Advice
from oxinb.fixes.advise import advise
from oxinb.measure.compare import compare
from oxinb.measure.comparison import Comparison
from oxinb.measure.isolation.isolate import isolate
from oxinb.measure.isolation.result import Isolation
from oxinb.measure.layers.layer_errors import layer_errors
from oxinb.measure.layers.result import LayerErrors
from oxinb.measure.profiles.profile import profile
from oxinb.measure.profiles.result import Profile
from oxinb.measure.scan.result import Scan
from oxinb.measure.scan.scan import scan
from oxinb.measure.session import Session
from oxinb.measure.side_by_side import SideBySide, side_by_side
from oxinb.measure.survey.result import Survey, SurveyChanges
from oxinb.measure.survey.survey import survey
from oxinb.measure.sweeps.result import Sweep
from oxinb.measure.sweeps.sweep import sweep
from oxinb.model.builder.graph import Graph
from oxinb.model.model import Model, load
from oxinb.placement.catalogue.differences import basic_differences
from oxinb.placement.catalogue.table import operators
from oxinb.placement.place import place
from oxinb.placement.result import Placement
from oxinb.placement.targets.comparison import TargetComparison, compare_targets
from oxinb.results.result import load_run
from oxinb.runtime.devices import devices
from oxinb.runtime.providers import Provider
from oxinb.views.charts.operators import plot_opsets
from oxinb.widgets.explore import explore
from oxinb.widgets.operators import explore_operators

__all__ = [  # noqa: RUF022 - grouped as a table of contents
    # Models and machines
    "load",
    "Model",
    "Graph",
    "devices",
    "Provider",
    "Session",
    # Questions
    "place",
    "compare_targets",
    "compare",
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
    "Placement",
    "TargetComparison",
    "Comparison",
    "Advice",
    "LayerErrors",
    "Sweep",
    "Scan",
    "Survey",
    "SurveyChanges",
    "Profile",
    "Isolation",
    "SideBySide",
    "load_run",
    # Trouble
    "OxinbError",
    "OxinbWarning",
]
