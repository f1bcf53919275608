"""A run from start to end: restore or start, then step, report, save, stop."""

import logging

import jax

from stylegan import parallel, runtime
from stylegan.config import Config
from stylegan.console import progress
from stylegan.data import batches
from stylegan.errors import StyleGANError
from stylegan.training.plan import Plan, Progress, continued, last_step, make_plan
from stylegan.training.previews import Previews
from stylegan.training.reporting import Reporter
from stylegan.training.run_folder import RunFolder
from stylegan.training.saving import restore_or_start, save_last, save_periodic
from stylegan.training.state import State
from stylegan.training.step import TrainingStep
from stylegan.training.stopping import Stopper

log = logging.getLogger(__name__)

_MEMORY_ADVICE = "Set a smaller train.micro_batch, or train.remat to true. Both keep the batch as it is."


def run(config: Config, stopper: Stopper, go_back_to: int | None = None) -> None:
    """Train until the run is finished, or raise `Stopped`. `go_back_to` is an earlier step, or 0 to start over."""
    folder = RunFolder(config)
    so_far = Progress.read(folder.checkpoints, go_back_to)
    if go_back_to is None:
        folder.check_checkpoints_are_its_own(so_far)
    config = continued(config, so_far)
    if so_far and go_back_to is None and so_far.step >= last_step(config, so_far.step, so_far.images_seen):
        log.info("The run is finished, at step %d. Raise train.steps or train.kimg to go on.", so_far.step)
        return

    plan = make_plan(config, so_far)
    runtime.cache_compilations()
    with folder.claim(), runtime.explaining_out_of_memory(_MEMORY_ADVICE):
        if go_back_to is not None:
            folder.go_back(go_back_to)
            stopper.advice = "To continue, run the command again without --go-back-to or --start-over."
        _train(plan, folder, stopper, *restore_or_start(plan, folder))


def _train(plan: Plan, folder: RunFolder, stopper: Stopper, state: State, seconds: float) -> None:
    config, recipe = plan.config, plan.recipe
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
            try:
                batch = next(data)
            except StyleGANError as error:
                raise StyleGANError(f"{error} Saved {save_last(plan, folder, state, reporter.seconds)}.") from error
            state, step = take_step(state, batch, step), step + 1
            reporter.after_step(state, step)
            if step == end or stopper.reason():
                break
            if folder.checkpoints.due(step):
                save_periodic(plan, folder, state, reporter.seconds)
        saved = save_last(plan, folder, state, reporter.seconds)

    if step < end:
        log.info("Stopped by %s. Saved %s. %s", stopper.reason(), saved, stopper.advice)
        raise stopper.stopped()
    log.info("Finished at step %d. Saved %s.\nThe newest pictures are in %s.", step, saved, folder.preview(step))


def _compile(programs: list[runtime.Program]) -> None:
    """All before the first step, so that a signal never finds unsaved work waiting for the compiler."""
    log.info("Compiling for %d %s device(s).", parallel.device_count(), jax.default_backend().upper())
    with progress("Compiling", len(programs)) as advance:
        runtime.compile_ahead(programs, advance)
