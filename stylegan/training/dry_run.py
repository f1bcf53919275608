"""Saying what a run would do, without doing it."""

import math
from typing import Any

import jax

from stylegan import parallel
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.training.plan import Progress, continued, last_step, make_plan
from stylegan.training.run_folder import RunFolder
from stylegan.training.state import state_template


def describe(config: Config, go_back_to: int | None = None) -> str:
    """The resolved config as YAML, followed by comments. This compiles nothing and writes nothing."""
    so_far = Progress.read(RunFolder(config).checkpoints, go_back_to)
    plan = make_plan(continued(config, so_far), so_far, write_cache=False)
    state = state_template(plan.recipe)
    step, images_seen = (so_far.step, so_far.images_seen) if so_far else (0, 0)
    return (
        f"{to_yaml(plan.config)}"
        f"# Generator: {_count(state.state_G.params):,} parameters\n"
        f"# Discriminator: {_count(state.state_D.params):,} parameters\n"
        f"# Steps: {step:,} of {last_step(plan.config, step, images_seen):,} done\n"
        f"# Devices: {parallel.device_count()} {jax.default_backend().upper()}, in {plan.recipe.compute.precision}"
    )


def _count(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
