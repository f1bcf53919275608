"""Scoring the averaged generator during a run, and keeping the best checkpoint. It only reads the state.

A checkpoint is saved before each evaluation and records the last that ended, so one that is cut short is done again.
"""

import contextlib
import logging
import math
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import StorageError
from stylegan.config import Config
from stylegan.errors import InputError
from stylegan.inference.scoring import Scorer
from stylegan.training.agreement import Agreement
from stylegan.training.saving import BEST, Saving
from stylegan.training.state import State

log = logging.getLogger(__name__)

_HIGHER_IS_BETTER = "precision", "recall"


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

    try:
        with saving.reporter.evaluating():
            scores = scorer.score(state.average(), check)
    except _StopRequestedError:
        return
    scores = {name: value for name, value in scores.items() if math.isfinite(value)}
    saving.reporter.after_evaluation(step, scores)

    settings = saving.plan.config.eval
    kind = settings.best or settings.scores[0]
    name, data = scorer.names[kind], saving.plan.dataset.info.fingerprint
    saving.evaluation = before = saving.evaluation | {"step": step}
    candidate = {"name": name, "score": scores.get(name), "step": step, "data": data}
    if name in scores and parallel.on_first_host(lambda: _is_best(candidate, kind, saving)):
        saving.evaluation = before | {"best": candidate}
        try:
            log.info("That is the best so far. Saved %s.", saving.best(state))
        except StorageError as error:
            log.warning("%s", error)
            saving.evaluation = before


def _is_best(candidate: dict[str, Any], kind: str, saving: Saving) -> bool:
    best = saving.evaluation.get("best")
    if best is None:
        return True
    if (best["name"], best["data"]) != (candidate["name"], candidate["data"]):
        log.info("The best score until now was of another metric or other data, so it no longer counts.")
        return True
    if (candidate["score"] - best["score"]) * (1 if kind in _HIGHER_IS_BETTER else -1) > 0:
        return True
    # The file may have been deleted, or moved aside by --go-back-to.
    with contextlib.suppress(InputError, StorageError):
        return (saving.checkpoints.peek(["step"], source=BEST) or {}).get("step") != best["step"]
    return True
