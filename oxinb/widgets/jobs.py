"""Runs the explorer's work in the background, with its progress bar, Cancel button and message line."""

import html
import logging
from collections.abc import Callable
from concurrent import futures

import ipywidgets as widgets

from oxinb.activity import Cancelled, Watcher, stop_if_cancelled, watched_by
from oxinb.errors import OxinbError


class Jobs:
    """One job at a time, in the order given."""

    def __init__(self) -> None:
        self._thread = futures.ThreadPoolExecutor(1, thread_name_prefix="oxinb-explorer")
        self._pending: dict[Watcher, futures.Future[None]] = {}
        self._bar = widgets.FloatProgress(max=1, layout={"width": "120px"})
        self._doing = widgets.Label()
        cancel = widgets.Button(description="Cancel", icon="stop", layout={"width": "auto"})
        cancel.on_click(lambda _: self.cancel())
        self.progress = widgets.HBox([cancel, self._bar, self._doing], layout={"display": "none"})
        self.message = widgets.HTML()

    def submit(self, doing: str, work: Callable[[], object]) -> None:
        watcher = Watcher(self._report)
        self._pending = {each: job for each, job in self._pending.items() if not job.done()}
        self._pending[watcher] = self._thread.submit(self._work, doing, work, watcher)

    def cancel(self) -> None:
        for watcher in self._pending:
            watcher.cancel.set()

    def wait(self) -> None:
        try:
            while futures.wait(self._pending.values(), 0.1).not_done:  # in short waits, which Windows can interrupt
                pass
        except KeyboardInterrupt:
            self.cancel()
            raise

    def attempt(self, work: Callable[[], object]) -> None:
        """Do the work now. A failure becomes a sentence, because a widget has no cell to raise in."""
        try:
            work()
        except Cancelled:
            self.say("Cancelled.")
        except OxinbError as error:
            self.say(str(error))
        except Exception as error:
            logging.getLogger("oxinb").exception("The explorer failed")
            self.say(f"oxinb itself failed ({type(error).__name__}: {error}). JupyterLab's log has the details.")

    def say(self, sentence: str) -> None:
        self.message.value = sentence and f'<p class="oxinb-message" role="alert">{html.escape(sentence)}</p>'

    def _work(self, doing: str, work: Callable[[], object], watcher: Watcher) -> None:
        def unless_cancelled() -> None:
            stop_if_cancelled()
            work()

        self._report(doing, 0)
        self.progress.layout.display = "flex"
        with watched_by(watcher):
            self.attempt(unless_cancelled)
        self.progress.layout.display = "none"

    def _report(self, doing: str, fraction: float) -> None:
        self._doing.value, self._bar.value = doing, round(fraction, 2)
