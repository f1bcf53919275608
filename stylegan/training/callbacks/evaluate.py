"""Scoring the averaged generator during a run, and keeping the best checkpoint. The loop calls it on every host.

A checkpoint is saved before each evaluation and records the last that ended, so one that is cut short is done again.
"""

import logging
import math
from collections.abc import Callable
from typing import Any

from stylegan import parallel, runtime
from stylegan.checkpoint import Checkpointer, StorageError
from stylegan.errors import InputError
from stylegan.inference.scoring import Scorer
from stylegan.tracking.health import higher_is_better
from stylegan.training.callbacks.checkpoint import BEST, Checkpoint
from stylegan.training.run import Run

log = logging.getLogger(__name__)

_MOST_STOPS = 5  # An evaluation that outlasts every start would otherwise hold the run at one step for ever.

# A score's name and value, its step, and the fingerprint of the data.
Best = dict[str, Any]


class _StopRequestedError(Exception):
    pass


class Evaluate:
    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        self.run, self._checkpoint = run, checkpoint
        self._scorer = Scorer(run.config.eval, run.dataset, run.sampler)

    def programs(self) -> list[runtime.Program]:
        return self._scorer.programs(self.run.state.ema())

    def __call__(self, must_stop: Callable[[], bool]) -> None:
        """Score the state and add that to `run.evaluation`, unless the run must stop meanwhile."""

        def check() -> None:
            if must_stop():
                raise _StopRequestedError

        run, record = self.run, dict(self.run.evaluation)
        if (stops := record.pop("stops", 0)) >= _MOST_STOPS:
            log.warning(
                "The evaluation of step %d has been stopped %d times, so it is left out. "
                "Lower eval.samples, or give each start more time.", run.step, stops,
            )  # fmt: skip
            run.evaluation = record | {"step": run.step}
            return
        try:
            with run.clock.paused():
                scores = self._scorer.score(run.state.ema(), check)
        except _StopRequestedError:
            run.evaluation = record | {"stops": stops + 1}
            return
        scores = {name: value for name, value in scores.items() if math.isfinite(value)}
        run.emit("on_evaluation", dict(scores))
        run.evaluation = record | {"step": run.step}

        settings, fingerprint = run.config.eval, run.dataset.info.fingerprint
        if (name := self._scorer.names[settings.best or settings.scores[0]]) in scores:
            self._keep_if_best({"name": name, "score": scores[name], "step": run.step, "data": fingerprint})

    def _keep_if_best(self, candidate: Best) -> None:
        run, before = self.run, self.run.evaluation
        unbeaten = parallel.on_first_host(lambda: unbeaten_best(candidate, before.get("best"), run.dir.checkpoints))
        run.evaluation = before | {"best": unbeaten or candidate}
        if not unbeaten:
            try:
                log.info("That is the best so far. Saved %s.", self._checkpoint.save_best())
            except StorageError as error:
                log.warning("%s", error)
                run.evaluation = before


def unbeaten_best(candidate: Best, remembered: Best | None, checkpoints: Checkpointer) -> Best | None:
    """The best so far, or None if `candidate` should take its place.

    It is read from the best checkpoint, since a kill can leave that file newer than what the run `remembered`.
    """
    try:
        best = (checkpoints.peek(["evaluation"], source=BEST) or {}).get("evaluation", {}).get("best")
    except StorageError:
        best = remembered
    except InputError:
        if remembered:
            log.warning(
                "The best checkpoint, of step %d, has been moved or damaged. A new one takes its place.",
                remembered["step"],
            )
        return None
    if best is None:
        return None
    if (best["name"], best["data"]) != (candidate["name"], candidate["data"]):
        log.info("The best score until now was of another metric or other data, so it no longer counts.")
        return None
    sign = 1 if higher_is_better(best["name"]) else -1
    return None if sign * candidate["score"] > sign * best["score"] else best
