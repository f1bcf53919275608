"""A run from start to end: restore or start, then step, report, save, stop."""

import dataclasses
import datetime
import logging
from typing import Any

import jax
import numpy as np

from stylegan import parallel, runtime
from stylegan.config import Config
from stylegan.console import progress
from stylegan.data import batches
from stylegan.training import health
from stylegan.training.plan import Plan, Progress, continued, last_step, make_plan
from stylegan.training.previews import Previews
from stylegan.training.reporting import Reporter
from stylegan.training.run_folder import RunFolder
from stylegan.training.state import State, initial_state, state_template
from stylegan.training.step import TrainingStep
from stylegan.training.stopping import Stopper

log = logging.getLogger(__name__)

_MEMORY_ADVICE = "Set a smaller train.micro_batch, or train.remat to true. Both keep the batch as it is."


def run(config: Config, stopper: Stopper, go_back_to: int | None = None) -> None:
    """Train until the run is finished, or raise `Stopped`. `go_back_to` is an earlier step, or 0 to start over."""
    folder = RunFolder(config)
    so_far = Progress.read(folder.checkpoints, go_back_to)
    config = continued(config, so_far)
    if go_back_to is None:
        if so_far is None:
            folder.check_no_work_elsewhere()
        elif so_far.step >= last_step(config, so_far.step, so_far.images_seen):
            log.info("The run is finished, at step %d. Raise train.steps or train.kimg to go on.", so_far.step)
            return

    plan = make_plan(config, so_far)
    runtime.cache_compilations()
    with folder.claim(), runtime.explaining_out_of_memory(_MEMORY_ADVICE):
        if go_back_to is not None:
            folder.go_back(go_back_to)
        _train(plan, folder, stopper, *_restore_or_start(plan, folder))


def _train(plan: Plan, folder: RunFolder, stopper: Stopper, state: State, seconds: float) -> None:
    config, recipe, checkpoints = plan.config, plan.recipe, folder.checkpoints
    step, images_seen = (int(parallel.unreplicate(count)) for count in (state.step, state.images_seen))
    end = last_step(config, step, images_seen)
    folder.begin(config, step)
    take_step, previews = TrainingStep(recipe), Previews(recipe, plan.dataset, state)
    with batches(plan.dataset, seed=config.seed, start=0, batch=recipe.batch, mirror=False) as data:
        _compile([*take_step.programs(state, next(data)), previews.program(state)])

    reporter = Reporter(config, folder, previews, state, end, seconds)
    stream = batches(plan.dataset, seed=config.seed, start=images_seen, batch=recipe.batch, mirror=config.data.mirror)
    with stream as data, reporter.display:
        stopper.begin_training(config.train.max_minutes)
        while step < end:
            state = take_step(state, next(data), step)
            step += 1
            reporter.after_step(state, step)
            if step == end or stopper.reason():
                break
            # After a skipped update the weights may be past saving, so a good checkpoint waits for the next try.
            if checkpoints.due(step) and not health.skips_in_a_row(state):
                checkpoints.save(step, _entries(plan, state), meta=_meta(reporter))
        health.check(state, step, tolerated=1)
        saved = checkpoints.save(step, _entries(plan, state), meta=_meta(reporter), required=True)

    if step < end:
        log.info("Stopped by %s. Saved %s. Run the same command to continue.", stopper.reason(), saved)
        raise stopper.stopped()
    log.info("Finished at step %d. Saved %s.\nThe newest pictures are in %s.", step, saved, folder.preview(step))


def _restore_or_start(plan: Plan, folder: RunFolder) -> tuple[State, float]:
    """The replicated state, and the seconds that it has trained for."""
    template = state_template(plan.recipe)
    restored = folder.checkpoints.restore(template=template.entries())
    if restored is None:
        log.info("Starting a new run in %s.", folder.path)
        return parallel.replicate(initial_state(template, plan.config.seed)), 0
    log.info("Resuming from step %d: %s.", restored.step, restored.path)
    entries = {name: restored.extras[name] for name in template.entries()}
    step: Any = parallel.replicate(np.int32(restored.step))
    return State(step=step, **entries), restored.meta.get("seconds", 0)


def _compile(programs: list[runtime.Program]) -> None:
    """All before the first step, so that a signal never finds unsaved work waiting for the compiler."""
    log.info("Compiling for %d %s device(s).", parallel.device_count(), jax.default_backend().upper())
    with progress("Compiling", len(programs)) as advance:
        runtime.compile_ahead(programs, advance)


def _entries(plan: Plan, state: State) -> dict[str, Any]:
    return state.entries() | {
        "config": plan.config.model_dump(),
        "architecture": dataclasses.asdict(plan.recipe.architecture),
        "dataset": plan.dataset.info.to_dict(),
    }


def _meta(reporter: Reporter) -> dict[str, Any]:
    return {"seconds": reporter.seconds, "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")}
