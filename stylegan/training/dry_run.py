"""Saying what a run would do, without doing it."""

import math
from typing import Any

import jax

from stylegan import parallel, runtime
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.gan.initialization import state_template
from stylegan.training.origin import Origin
from stylegan.training.plan import last_step, make_plan
from stylegan.training.run_folder import RunFolder
from stylegan.training.starting import new_state


def describe(config: Config, go_back_to: int | None = None) -> str:
    """The resolved config as YAML, followed by comments. This compiles nothing and writes nothing."""
    origin = Origin.find(config, RunFolder(config).checkpoints, go_back_to)
    plan = make_plan(origin.settle(config), origin.progress, write_cache=False)
    with runtime.explaining_out_of_memory("The run's state is too large for this machine."):
        state = new_state(plan, origin) if origin.source else state_template(plan.recipe)
    step = origin.progress.step if origin.progress else 0
    return (
        f"{to_yaml(plan.config)}"
        f"# Generator: {_count(state.state_G.params):,} parameters\n"
        f"# Discriminator: {_count(state.state_D.params):,} parameters\n"
        f"# Steps: {step:,} of {last_step(plan.config, origin.progress):,} done\n"
        f"# Devices: {parallel.device_count()} {jax.default_backend().upper()}, in {plan.recipe.compute.precision}"
    )


def _count(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
