"""Between the trainer's state and its checkpoints."""

import dataclasses
import datetime
import logging
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.training import health
from stylegan.training.plan import Plan
from stylegan.training.run_folder import RunFolder
from stylegan.training.state import State, initial_state, state_template

log = logging.getLogger(__name__)


def restore_or_start(plan: Plan, folder: RunFolder) -> tuple[State, float]:
    """The replicated state, and the seconds that it has trained for."""
    template = state_template(plan.recipe)
    restored = folder.checkpoints.restore(template=template.entries())
    if restored is None:
        log.info("Starting a new run in %s.", folder.path)
        return parallel.replicate(initial_state(template, plan.config.seed)), 0
    log.info("Resuming from step %d: %s.", restored.step, restored.path)
    if (before := restored.meta.get("platform", _platform(plan))) != _platform(plan):
        log.info("It ran on %s, and now on %s, so it will round differently.", before, _platform(plan))
    entries = {name: restored.extras[name] for name in template.entries()}
    step: Any = parallel.replicate(np.int32(restored.step))
    return State(step=step, **entries), restored.meta.get("seconds", 0)


def save_periodic(plan: Plan, folder: RunFolder, state: State, seconds: float) -> None:
    """While the weights are in doubt this does nothing, and the save stays due."""
    if not health.in_doubt(state):
        _save(plan, folder, state, seconds)


def save_last(plan: Plan, folder: RunFolder, state: State, seconds: float) -> str:
    """Weights in doubt go to a named file, which a resume takes but which rotates no good checkpoint out."""
    health.check(state, int(parallel.unreplicate(state.step)))
    return _save(plan, folder, state, seconds, name="in-doubt" if health.in_doubt(state) else None, required=True)


def _save(plan: Plan, folder: RunFolder, state: State, seconds: float, **options: Any) -> str:
    descriptions = {
        "config": plan.config.model_dump(),
        "architecture": dataclasses.asdict(plan.recipe.architecture),
        "dataset": plan.dataset.info.to_dict(),
    }
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    meta = {"seconds": seconds, "date": date, "platform": _platform(plan)}
    step = int(parallel.unreplicate(state.step))
    return folder.checkpoints.save(step, state.entries() | descriptions, meta=meta, **options)


def _platform(plan: Plan) -> str:
    """What a bit-for-bit resume depends on, beyond the state."""
    devices = f"{parallel.device_count()} × {jax.local_devices()[0].device_kind}"
    return f"{devices} in {plan.recipe.compute.precision} with JAX {jax.__version__}"
