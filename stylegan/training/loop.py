"""A run from start to end: restore or start, then step, report, save, evaluate, stop."""

import contextlib
import logging
from collections.abc import Iterator

from stylegan import parallel, runtime
from stylegan.config import Config
from stylegan.data import Batch
from stylegan.errors import StyleGANError
from stylegan.gan.state import State
from stylegan.training.agreement import Agreement, among_hosts
from stylegan.training.evaluating import evaluate, evaluation_is_due
from stylegan.training.launch import Launch, launch
from stylegan.training.reporting import Reporter
from stylegan.training.saving import Saving
from stylegan.training.stopping import Stopper

log = logging.getLogger(__name__)

_MEMORY_ADVICE = "Set a smaller train.micro_batch, or train.remat to true. Both keep the batch as it is."


def run(config: Config, stopper: Stopper, go_back_to: int | None = None) -> None:
    """Train until the run is finished, or raise `Stopped`. `go_back_to` is an earlier step, or 0 to start over."""
    with among_hosts(config, stopper), runtime.explaining_out_of_memory(_MEMORY_ADVICE), contextlib.ExitStack() as held:
        launched = launch(config, stopper, go_back_to, held)
        is_finished = launched is None or _train(launched, stopper)
    if not is_finished:
        raise stopper.stopped()


def _train(run: Launch, stopper: Stopper) -> bool:
    """Returns whether the run is finished."""
    config, checkpoints, state, step, end = run.plan.config, run.folder.checkpoints, run.state, run.step, run.end

    def evaluation_waits() -> bool:
        return evaluation_is_due(config, saving.evaluation, step, end)

    with run.batches() as data, Reporter(run) as reporter:
        saving = Saving(run.plan, checkpoints, reporter, run.evaluation)
        agreement = Agreement(config, stopper, checkpoints, step)
        stopper.begin_training(config.train.max_minutes)
        while not agreement.stop:
            if run.scorer and evaluation_waits():
                evaluate(run.scorer, state, step, saving, agreement)
            if step >= end or agreement.stop:
                break
            state, step = run.take_step(state, _next_batch(data, state, saving), step), step + 1
            reporter.after_step(state, step, must_log=evaluation_waits())
            is_due = agreement.save_is_due(state, step) and step < end
            if (is_due or evaluation_waits()) and not agreement.stop:
                saving.periodic(state)
        saved = saving.last(state)

    if step < end or evaluation_waits():
        log.info("Stopped by %s. Saved %s. %s", agreement.stop, saved, stopper.advice)
        return False
    log.info(
        "Finished at step %d. Saved %s.\nSee %s, and %s.", step, saved, run.folder.preview(step), run.folder.report
    )
    return True


def _next_batch(data: Iterator[Batch], state: State, saving: Saving) -> Batch:
    try:
        return next(data)
    except StyleGANError as error:
        if parallel.host_count() > 1:
            raise  # A save needs the other hosts, which are already inside the step.
        raise StyleGANError(f"{error} Saved {saving.last(state)}.") from error
