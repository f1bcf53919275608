"""Scoring the averaged generator during a run, and keeping the best checkpoint. It only reads the state.

A checkpoint is saved before each evaluation and records the last that ended, so one that is cut short is done again.
"""

import logging
import math
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import Checkpointer, StorageError
from stylegan.config import Config
from stylegan.errors import InputError
from stylegan.gan.state import State
from stylegan.inference.scoring import Scorer
from stylegan.training.agreement import Agreement
from stylegan.training.saving import BEST, Saving

log = logging.getLogger(__name__)

_HIGHER_IS_BETTER = "precision", "recall"
_MOST_STOPS = 5  # An evaluation that outlasts every start would otherwise hold the run at one step for ever.

# A score's name and value, its step, and the fingerprint of the data.
Best = dict[str, Any]


def evaluation_is_due(config: Config, record: dict[str, Any], step: int, last_step: int) -> bool:
    every = config.eval.every_steps
    return every is not None and (step % every == 0 or step >= last_step) and step != record.get("step", 0)


class _StopRequestedError(Exception):
    pass


def evaluate(scorer: Scorer, state: State, step: int, saving: Saving, agreement: Agreement) -> None:
    """Score `state` and add that to `saving.evaluation`, unless the run is told to stop meanwhile."""

    def check() -> None:
        if agreement.must_stop():
            raise _StopRequestedError

    record = dict(saving.evaluation)
    if (stops := record.pop("stops", 0)) >= _MOST_STOPS:
        log.warning(
            "The evaluation of step %d has been stopped %d times, so it is left out. "
            "Lower eval.samples, or give each start more time.", step, stops,
        )  # fmt: skip
        saving.evaluation = record | {"step": step}
        return
    try:
        with saving.reporter.evaluating():
            scores = scorer.score(state.ema(), check)
    except _StopRequestedError:
        saving.evaluation = record | {"stops": stops + 1}
        return
    scores = {name: value for name, value in scores.items() if math.isfinite(value)}
    saving.reporter.after_evaluation(step, scores)
    saving.evaluation = record | {"step": step}

    settings = saving.plan.config.eval
    if (name := scorer.names[settings.best or settings.scores[0]]) in scores:
        fingerprint = saving.plan.dataset.info.fingerprint
        _keep_if_best({"name": name, "score": scores[name], "step": step, "data": fingerprint}, state, saving)


def _keep_if_best(candidate: Best, state: State, saving: Saving) -> None:
    before = saving.evaluation
    unbeaten = parallel.on_first_host(lambda: unbeaten_best(candidate, before.get("best"), saving.checkpoints))
    saving.evaluation = before | {"best": unbeaten or candidate}
    if not unbeaten:
        try:
            log.info("That is the best so far. Saved %s.", saving.best(state))
        except StorageError as error:
            log.warning("%s", error)
            saving.evaluation = before


def unbeaten_best(candidate: Best, remembered: Best | None, checkpoints: Checkpointer) -> Best | None:
    """The best so far, or None if `candidate` should take its place.

    The best file has the last word on what it holds, since a kill can leave it newer than the run's memory of it.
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
    sign = 1 if best["name"].startswith(_HIGHER_IS_BETTER) else -1
    return None if sign * candidate["score"] > sign * best["score"] else best
