"""All that comes before the first step: check, claim the folder, restore and compile."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config
from stylegan.console import progress
from stylegan.data import Batch, batches
from stylegan.gan.config import Hyperparameters
from stylegan.gan.state import State
from stylegan.gan.step import TrainingStep
from stylegan.inference.scoring import Scorer
from stylegan.tracking.run_logger import check_trackers
from stylegan.training.agreement import check_same_config, check_same_data
from stylegan.training.evaluating import evaluation_is_due
from stylegan.training.origin import Origin
from stylegan.training.plan import Plan, last_step, make_plan
from stylegan.training.previews import Previews
from stylegan.training.run_folder import RunFolder
from stylegan.training.starting import new_state, restore_or_start
from stylegan.training.stopping import Stopper

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Launch:
    """A run as it stands at one of its starts."""

    plan: Plan
    folder: RunFolder
    take_step: TrainingStep
    previews: Previews
    scorer: Scorer | None
    state: State  # The first step overwrites it.
    step: int
    end: int
    meta: dict[str, Any]  # of the checkpoint, on host 0
    evaluation: dict[str, Any]

    def batches(self) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        config, seen = self.plan.config, int(parallel.unreplicate(self.state.images_seen))
        size, mirror, places = self.plan.recipe.batch, config.data.mirror, self.take_step.host_indices
        return batches(self.plan.dataset, seed=config.seed, start=seen, batch=size, mirror=mirror, places=places)


def launch(config: Config, stopper: Stopper, go_back_to: int | None, held: contextlib.ExitStack) -> Launch | None:
    """None if the run is already finished. Otherwise `held` gets the lock of its folder."""
    check_same_config(config, go_back_to=go_back_to)
    folder = RunFolder(config)
    origin = Origin.find(config, folder.checkpoints, go_back_to)
    config, so_far = origin.settle(config), origin.progress
    step, evaluation = (so_far.step, so_far.evaluation) if so_far else (0, {})
    if go_back_to is None:
        folder.check_checkpoints_are_its_own(None if origin.imported else so_far)
        if so_far and step >= last_step(config, so_far) and not evaluation_is_due(config, evaluation, step, step):
            log.info("The run is finished, at step %d. Raise train.steps or train.kimg to go on.", step)
            return None

    # Whatever can be refused comes before the first write.
    plan = make_plan(config, so_far)
    check_same_data(plan.dataset.info)
    check_same_config(plan.config, precision=plan.recipe.compute.precision)
    if parallel.is_main_process():
        check_trackers(config)
    previews = Previews(plan.recipe, plan.dataset, config.seed)
    scorer = Scorer(config.eval, plan.dataset, previews.sampler) if config.eval.every_steps else None
    state = new_state(plan, origin)

    runtime.cache_compilations()
    held.enter_context(folder.claim())
    if go_back_to is not None:
        folder.go_back(go_back_to)
        stopper.advice = "To continue, run the command again without --go-back-to or --start-over."
    state, meta = restore_or_start(plan, origin, folder.checkpoints, state)
    folder.begin(plan.config, step)
    end = last_step(plan.config, so_far)
    take_step = TrainingStep(plan.recipe, Hyperparameters.from_config(plan.config))
    launched = Launch(plan, folder, take_step, previews, scorer, state, step, end, meta, evaluation)
    _compile(launched)
    parallel.on_every_host("ready")
    return launched


def _compile(run: Launch) -> None:
    """All before the first step, so that a signal never finds unsaved work waiting for the compiler."""
    with run.batches() as data:
        programs = run.take_step.programs(run.state, next(data))
    if parallel.is_main_process():
        programs += run.previews.programs(run.state)
    if run.scorer:
        programs += run.scorer.programs(run.state.ema())
    hosts = f" on {parallel.host_count()} hosts" if parallel.host_count() > 1 else ""
    log.info("Compiling for %d %s device(s)%s.", parallel.device_count(), jax.default_backend().upper(), hosts)
    with progress("Compiling", len(programs)) as advance:
        runtime.compile_ahead(programs, advance)
