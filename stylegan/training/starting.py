"""The state with which training begins: new, fine-tuned or restored."""

import logging
from typing import Any

import jax
import numpy as np

from stylegan import parallel
from stylegan.checkpoint import HEADER_KEYS, Checkpointer
from stylegan.errors import InputError
from stylegan.gan.finetune import with_weights_of
from stylegan.gan.initialization import initial_state, state_template
from stylegan.gan.state import State
from stylegan.training.origin import Origin
from stylegan.training.plan import Plan
from stylegan.training.saving import platform

log = logging.getLogger(__name__)

# Tables of single numbers. A name that a checkpoint lacks starts at 0.
_TABLES = "statistics", "augment"


def new_state(plan: Plan, origin: Origin) -> State:
    """The state at step 0, on the host. Where that is not needed, it is a blank to restore into."""
    template = state_template(plan.recipe)
    if origin.progress or not parallel.is_main_process():
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), template)
    state = initial_state(plan.recipe, plan.config.seed)
    if origin.source:
        return with_weights_of(origin.source, plan.config.init, state, plan.recipe)
    return state


def restore_or_start(plan: Plan, origin: Origin, checkpoints: Checkpointer, new: State) -> tuple[State, dict[str, Any]]:
    """The state that host 0 finds, replicated on every host, and on host 0 the `meta` that was saved with it."""
    state, meta = _restore(plan, origin, checkpoints, new) if parallel.is_main_process() else (None, {})
    state = state or parallel.replicate(new)
    p, p_before = plan.config.augment.p, origin.progress and origin.progress.settings.get("augment.p")
    if p is not None and (p != p_before or plan.config.augment.mode == "fixed"):
        state = state.replace(augment=state.augment | {"p": parallel.replicate(np.float32(p))})
    return parallel.from_first_host(state), meta


def _restore(plan: Plan, origin: Origin, checkpoints: Checkpointer, new: State) -> tuple[State | None, dict[str, Any]]:
    if imported := origin.imported:
        entries = {name: entry for name, entry in imported.items() if name not in HEADER_KEYS}
        # The run that it came from may go on, and keeps its trackers to itself.
        meta = {name: value for name, value in imported.get("meta", {}).items() if name != "run_id"}
        checkpoints.save(imported["step"], entries, meta=meta, required=True)
    template = {name: entry for name, entry in new.entries().items() if name not in _TABLES}
    restored = checkpoints.restore(template=template)
    if (restored and restored.step) != (origin.progress and origin.progress.step):
        raise InputError(f"Another trainer saved in {plan.config.run_dir} while this one started. Run it again.")
    if restored is None:
        log.info("Starting a new run in %s.", plan.config.run_dir)
        return None, {}
    log.info("Resuming from step %d: %s.", restored.step, restored.path)
    if (before := restored.meta.get("platform", platform(plan))) != platform(plan):
        log.info("It ran on %s, and now on %s, so it will round differently.", before, platform(plan))
    tables = {name: parallel.replicate(getattr(new, name)) | restored.extras.get(name, {}) for name in _TABLES}
    entries = {name: restored.extras[name] for name in template}
    return new.replace(step=parallel.replicate(np.int32(restored.step)), **entries, **tables), restored.meta
