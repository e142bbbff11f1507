"""The controls for the provider and its variants."""

from collections.abc import Callable

import ipywidgets as widgets
import pandas as pd

from oxinb.backends.tables.target import target_names
from oxinb.rows import rows_of
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import AT_RUN_TIME, CPU, DIRECTML, LEVELS, Provider
from oxinb.wording import shorten

FITTED = {"style": {"description_width": "initial"}, "layout": {"width": "auto"}}
_FUSION = [("on", True), ("at run time", AT_RUN_TIME), ("off", False)]
_THREADS = {"auto": None} | {str(number): number for number in (1, 2, 4, 8, 16, 32)}


def _label(row: DeviceRow) -> str:
    if row.provider == CPU:
        return "CPU"
    remark = " (unavailable)" if not row.usable else ""
    adapter = f"{row.provider.removeprefix(DIRECTML).replace(':', ' ')}: {shorten(row.adapter, 44)}"
    return f"DirectML{adapter if row.adapter else ''}{remark}"


class Settings:
    def __init__(self, devices: pd.DataFrame, changed: Callable[[], None]) -> None:
        self._rows = {DIRECTML if row.default else row.provider: row for row in rows_of(DeviceRow, devices)}
        self.has_gpu = bool((devices["default"] & ~devices["software"]).any())
        self._provider = widgets.ToggleButtons(
            options=[(_label(row), name) for name, row in self._rows.items()],
            value=DIRECTML if DIRECTML in self._rows else list(self._rows)[-1],
            tooltips=[row.why_not or row.adapter for row in self._rows.values()],
            style={"button_width": "auto"},
        )
        self._fusion = widgets.Dropdown(options=_FUSION, description="Fusion", **FITTED)
        self._pin = widgets.Checkbox(False, description="Pin shapes", indent=False, **FITTED)
        self._level = widgets.Dropdown(options=list(LEVELS), value="all", description="Optimisation", **FITTED)
        self._threads = widgets.Dropdown(options=list(_THREADS), description="CPU threads", **FITTED)
        self._target = widgets.Combobox(
            options=target_names(),
            placeholder="ONNX Runtime",
            description="Target",
            tooltip="Another backend's operators: a name, or the path of your own CSV or JSON file",
            continuous_update=False,
            style=FITTED["style"],
            layout={"width": "185px"},
        )
        self.controls = [self._provider, self._target, self._fusion, self._pin, self._level, self._threads]
        for control in self.controls:
            control.observe(lambda _: changed(), "value")

    @property
    def provider(self) -> Provider:
        name = self._provider.value
        return Provider(
            name,
            fusion=name == CPU or self._fusion.value,
            pin=self._pin.value,
            target=None if name == CPU else self._target.value.strip(' "') or None,
            optimization=self._level.value,
            threads=_THREADS[self._threads.value],
        )

    def set_fusion(self, fusion: bool | str) -> None:
        self._fusion.value = fusion

    @property
    def obstacle(self) -> str:
        """Why the chosen provider cannot run here, if it cannot."""
        return self._rows[self._provider.value].why_not
