"""The training state: one pytree that holds everything the next step depends on."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import flax.struct
from flax.training.train_state import TrainState
from jax import Array

from stylegan.augment.controller import Controller
from stylegan.gan.discriminators import Params
from stylegan.networks.generator import EMA_ENTRIES


class State(flax.struct.PyTreeNode):
    """The whole training state, with a field for each checkpoint entry.

    An entry that a checkpoint lacks starts as in a new run.
    """

    step: Array
    images_seen: Array  # which is also the position in the stream of data
    state_G: TrainState
    state_D: TrainState
    params_ema_G: Params
    pl_mean: Array
    w_avg: Array  # [w_dim]
    noise_const: list[Array]  # [1, h, w] for each layer
    z_latent_anchors: Array  # [anchors, z_dim]
    z_preview: Array  # [PREVIEW_LATENTS, z_dim]
    statistics: dict[str, Array]  # the latest value of each of the recipe's metrics
    skipped_updates: Array  # those whose gradient was not finite
    skipped_in_a_row: Array  # by the phase's id
    loss_scale_exponents: Array  # by the phase's id, for float16
    augment: Controller
    extra: dict[str, Any]  # the recipe's own state, each key of which is saved as an entry
    frozen_D: Params  # the judges' pretrained weights, which are not saved

    def entries(self) -> dict[str, Any]:
        """The entries to save in a checkpoint, by name. The step is left out, since it is recorded separately."""
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name not in ("step", "extra", "frozen_D")} | self.extra

    def with_entries(self, entries: Mapping[str, Any]) -> Self:
        """A copy with new values for some fields, or for some keys of `extra`."""
        extra = {name: entries.get(name, value) for name, value in self.extra.items()}
        return self.replace(extra=extra, **{name: entry for name, entry in entries.items() if name not in extra})

    def ema(self) -> dict[str, Any]:
        """The entries that sampling needs: the generator's EMA weights, the average w and the constant noise."""
        return {name: getattr(self, name) for name in EMA_ENTRIES}

    @property
    def variables_D(self) -> dict[str, Params]:
        return {"params": self.state_D.params, "frozen": self.frozen_D}


def toward(old: Array, new: Array, rate: Array | float) -> Array:
    """Move `old` toward `new` by the fraction `rate`: one step of an exponential moving average."""
    return old + rate * (new - old)
