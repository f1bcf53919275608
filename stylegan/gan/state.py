"""The one tree that holds all that the next step depends on."""

import dataclasses
from typing import Any

import flax.struct
from flax.training.train_state import TrainState
from jax import Array

from stylegan.augment.controller import Controller
from stylegan.gan.discriminators import Params
from stylegan.gan.encoder import Encoder
from stylegan.inference.sampler import WEIGHTS


class State(flax.struct.PyTreeNode):
    """Each field is an entry of the checkpoint. One that a checkpoint lacks starts as in a new run."""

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
    statistics: dict[str, Array]  # the metrics of the latest update of each phase
    skipped_updates: Array  # those whose gradient was not finite
    skipped_in_a_row: Array  # by the phase's id
    augment: Controller
    params_source_G: Params | None  # in adaptation, the generator as it began
    encoder: Encoder | None  # if the generator learns to reconstruct
    frozen_D: Params  # the discriminator's pretrained weights

    def entries(self) -> dict[str, Any]:
        """What is saved: all but the frozen weights, and the step, which a checkpoint keeps for itself."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if name not in ("step", "frozen_D") and value is not None}

    def ema(self) -> dict[str, Any]:
        """What sampling needs."""
        return {name: getattr(self, name) for name in WEIGHTS}
