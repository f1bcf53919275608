"""Scoring the averaged generator during a run, keeping the best checkpoint, and the final memorisation check.

The training loop calls this on every host. A checkpoint is saved before each evaluation, and records the step of the
last evaluation that ended. So an evaluation that a kill cuts short is done again at the next start.
"""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

from stylegan import parallel, runtime
from stylegan.checkpoint import BaseCheckpointer, StorageError
from stylegan.config.metrics import NEAREST_PAIRS, copy_check_samples, higher_is_better
from stylegan.errors import InputError
from stylegan.inference.generator_scorer import Scorer
from stylegan.training.run import Run
from stylegan.training.saving import BEST, Checkpoint

log = logging.getLogger(__name__)

_MOST_STOPS = 5  # An evaluation that outlasts every start would otherwise hold the run at one step for ever.

Best = dict[str, Any]  # The keys are `name` (the score's full name), `score` and `step`.


class _StopRequestedError(Exception):
    pass


class Evaluate:
    """Runs the periodic and final evaluations. The constructor loads and checks the pretrained networks they need."""

    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        self.run, self._checkpoint = run, checkpoint
        settings, scorer = (
            run.config.eval,
            functools.partial(
                Scorer,
                dataset=run.dataset,
                sampler=run.sampler,
                data=run.config.data,
                pixel_art=run.dataset.info.pixel_art,
            ),
        )
        self._periodic = scorer(settings) if settings.every_steps else None
        self._final = None
        if settings.copy_check and not (self._periodic and "copies" in settings.metrics):
            samples = copy_check_samples(len(run.dataset))
            self._final = scorer(settings.model_copy(update={"metrics": ["copies"], "samples": samples, "repeats": 1}))

    def programs(self) -> list[runtime.Program]:
        return self._periodic.programs(self.run.state.ema()) if self._periodic else []

    def __call__(self, must_stop: Callable[[], bool]) -> None:
        """Score the averaged generator, and record that in `run.evaluation`. Gives up if `must_stop()` becomes true."""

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
        scorers = [each for each in (self._periodic, self._final if run.step >= run.last_step else None) if each]
        scores: dict[str, float] = {}
        try:
            with run.clock.paused():
                for scorer in scorers:
                    scores |= scorer.score(run.state.ema(), check)
        except _StopRequestedError:
            run.evaluation = record | {"stops": stops + 1}
            return
        scores = {name: value for name, value in scores.items() if math.isfinite(value)}
        run.emit("on_evaluation", dict(scores))
        run.evaluation = record | {"step": run.step}

        settings = run.config.eval
        if self._periodic and (name := self._periodic.names[settings.best or settings.scores[0]]) in scores:
            self._keep_if_best({"name": name, "score": scores[name], "step": run.step})
        for scorer in scorers:
            scorer.set_scorer.report_copy_check(scores, run.dir.files.samples / NEAREST_PAIRS)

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


def unbeaten_best(candidate: Best, remembered: Best | None, checkpoints: BaseCheckpointer) -> Best | None:
    """Return the run's best score so far, or None if there is none or `candidate` should replace it.

    The score is read from the best checkpoint, which after a kill can be newer than `remembered`, the best score in the
    run's restored state. `remembered` is used only if the storage fails.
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
    # A few images added, removed or renamed do not void the best score. A run refuses data that differs by more.
    if best["name"] != candidate["name"]:
        log.info("The best score until now was %s, so it no longer counts.", best["name"])
        return None
    sign = 1 if higher_is_better(best["name"]) else -1
    return None if sign * candidate["score"] > sign * best["score"] else best
