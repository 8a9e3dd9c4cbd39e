"""Progress reporting by stage: log records, and a progress bar in interactive sessions."""

import logging
import sys
import threading
import time
from typing import Any

logger = logging.getLogger("kdask")

STAGES = {
    "survey": "reading the data and drawing a sample",
    "search": "fitting and evaluating candidates on the sample",
    "cells": "fitting a large k within coarse cells",
    "lloyd": "running Lloyd iterations on all rows",
    "score": "scoring every candidate on all rows",
    "rare": "searching again, with rare clusters",
    "rescore": "scoring again on all rows",
    "refine": "refining the fits",
    "measure": "completing the curves",
    "split": "choosing k inside each cluster",
}
# A run that ends sooner shows no bar.
DELAY_SECONDS = 0.5


class Progress:
    """Reports the stages of a run. If `show` is None, only terminals and notebooks get a bar."""

    def __init__(self, show: bool | None) -> None:
        if show not in (True, False, None):
            raise TypeError(f"progress must be True, False or None, not {show!r}.")
        self._start = time.perf_counter()
        self._bar: Any = None
        self._done = threading.Event()
        is_interactive = "ipykernel" in sys.modules or (
            sys.stderr is not None and sys.stderr.isatty()
        )
        if is_interactive if show is None else show:
            from tqdm.std import tqdm

            self._bar = tqdm(
                total=len(STAGES),
                bar_format="kdask {bar:16} {elapsed} {desc}",
                leave=False,
                mininterval=0,
                miniters=0,
                delay=0 if show else DELAY_SECONDS,
            )
            self._refresh_thread = threading.Thread(target=self._refresh_until_done, daemon=True)
            self._refresh_thread.start()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._bar is not None:
            self._refresh_thread.join()
            self._bar.close()

    @property
    def elapsed_seconds(self) -> float:
        """The wall-clock seconds since the run started."""
        return time.perf_counter() - self._start

    def start_stage(self, stage: str) -> None:
        """Log the start of `stage`, a key of `STAGES`, and advance the bar."""
        logger.info(
            "%s: %s (at %.1f s)", stage, STAGES[stage], self.elapsed_seconds, extra={"stage": stage}
        )
        if self._bar is not None:
            self._bar.set_description_str(STAGES[stage], refresh=False)
            self._bar.update(list(STAGES).index(stage) - self._bar.n)

    def _refresh_until_done(self) -> None:
        """Redraw the bar periodically, so that its elapsed time advances during a stage."""
        while not self._done.wait(DELAY_SECONDS):
            self._bar.update(0)
