"""The updates that make up a step, as a table. To add one, write its loss and give it a row."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from stylegan.augment import controller
from stylegan.gan import adaptation, losses, reconstruction
from stylegan.gan.adversarial import needs_real
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import AugmentedDiscriminator
from stylegan.gan.losses import Loss, Reals
from stylegan.gan.rng import Draws
from stylegan.gan.state import State
from stylegan.images import from_pixels

W_AVG_RATE = 0.005
Changes = dict[str, Any]  # to the fields of the state


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    """The samples that one device works on at a time."""

    indices: Array  # [N], in the global batch
    counted: Array  # [N]; false for those that only pad a half batch that does not divide among the devices
    draw: Callable[[Array], Draws]  # the phase's random numbers for any indices
    inputs: Mapping[str, Array]  # what the phase needs of the data

    @property
    def fake_labels(self) -> Array:
        return self.inputs["fake_labels"]

    @property
    def reals(self) -> Reals:
        return Reals(from_pixels(self.inputs["reals"]), self.inputs["labels"])


@dataclasses.dataclass(frozen=True, eq=False)
class Phase:
    id: int  # Random draws and checkpoints depend on it, so it never changes.
    name: str
    network: Literal["G", "D", "GD"]  # which it updates
    interval: Callable[[StepConfig], int | None]  # the steps between two updates, or None if the phase is off
    loss: Callable[[StepConfig, State, Hyperparameters, MicroBatch], Loss]
    metrics: tuple[str, ...]  # what the loss reports for the log
    # What it reports for the state to follow, and how the mean of each changes the state.
    tracks: Mapping[str, Callable[[StepConfig, State, Array], Changes]] = dataclasses.field(default_factory=dict)
    needs_reals: Callable[[StepConfig], bool] = lambda _: False
    needs_fake_labels: bool = True
    needs_direction: bool = False
    batch_shrink: int = 1  # It takes the batch divided by this. Only a phase that needs no reals may take less.

    def batch(self, config: StepConfig) -> int:
        return max(config.batch // self.batch_shrink, 1)


def _generator(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    params, reals = state.state_G.params, batch.reals if needs_real(config.loss) else None
    D, draws = _adversaries(config, state, batch)
    loss, metrics = losses.generator_loss(config, params, D, draws, batch.fake_labels, reals)
    if state.params_source_G is None:
        return loss, metrics
    # Its latents come after the batch's, and are the same on every device.
    extra = batch.draw(config.batch + jnp.arange(adaptation.COMPARED))
    consistency = jnp.full_like(loss, adaptation.consistency_loss(config, params, state.params_source_G, extra))
    return loss + consistency, metrics | {"loss/consistency": consistency}


def _path_length(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    params, draws = state.state_G.params, batch.draw(batch.indices)
    return losses.path_length_penalty(config, params, draws, batch.fake_labels, state.pl_mean, batch.counted)


def _discriminator(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    D, draws = _adversaries(config, state, batch)
    return losses.discriminator_loss(config, state.state_G.params, D, draws, batch.fake_labels, batch.reals)


def _joint(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    assert state.encoder
    draws, emphasis = batch.draw(batch.indices), reconstruction.emphasis_at(state.step, batch.indices)
    D = _augmented_discriminator(config, state, draws)
    return reconstruction.joint_loss(config, state.state_G.params, D, state.encoder, draws, batch.reals, emphasis)


def _r1(config: StepConfig, state: State, hyperparameters: Hyperparameters, batch: MicroBatch) -> Loss:
    D = _augmented_discriminator(config, state, batch.draw(batch.indices))
    return losses.r1_penalty(D, batch.reals, hyperparameters.r1_gamma)


def _augmented_discriminator(config: StepConfig, state: State, draws: Draws) -> AugmentedDiscriminator:
    variables, p = {"params": state.state_D.params, "frozen": state.frozen_D}, state.augment["p"]
    return AugmentedDiscriminator(config.discriminator, variables, config.augment_groups, p, draws.uniforms)


def _adversaries(config: StepConfig, state: State, batch: MicroBatch) -> tuple[AugmentedDiscriminator, Draws]:
    """The discriminator and the generator's inputs, as the two main phases set them against each other."""
    draws = batch.draw(batch.indices)
    D = dataclasses.replace(_augmented_discriminator(config, state, draws), heads=config.feature_discriminator)
    if not config.adapt.enabled:
        return D, draws
    by_patches = ~adaptation.is_anchored(config, state)
    return dataclasses.replace(D, by_patches=by_patches), adaptation.sample_near_anchors(config, state, draws)


def toward(old: Array, new: Array, rate: Array | float) -> Array:
    return old + rate * (new - old)


def _track_w(config: StepConfig, state: State, w: Array) -> Changes:
    return {"w_avg": toward(state.w_avg, w, W_AVG_RATE)}


def _track_typical_w(config: StepConfig, state: State, w: Array) -> Changes:
    """Latents near the anchors are not typical ones."""
    return {"w_avg": toward(state.w_avg, w, W_AVG_RATE * ~adaptation.is_anchored(config, state))}


def _track_length(config: StepConfig, state: State, length: Array) -> Changes:
    return {"pl_mean": toward(state.pl_mean, length, losses.PL_MEAN_RATE)}


def _track_signs(config: StepConfig, state: State, sign: Array) -> Changes:
    return {"augment": controller.observe(state.augment, sign)} if config.ada else {}


GENERATOR = Phase(
    id=0,
    name="GENERATOR",
    network="G",
    interval=lambda config: None if config.reconstructs else 1,
    loss=_generator,
    metrics=("loss/G", "loss/consistency"),
    tracks={"w": _track_typical_w},
    needs_reals=lambda config: needs_real(config.loss),
)
PATH_LENGTH = Phase(
    id=1,
    name="PATH_LENGTH",
    network="G",
    interval=lambda config: config.pl_interval if config.pl_weight else None,
    loss=_path_length,
    metrics=("loss/pl",),
    tracks={"w": _track_w, "length": _track_length},
    needs_direction=True,
    batch_shrink=2,
)
DISCRIMINATOR = Phase(
    id=2,
    name="DISCRIMINATOR",
    network="D",
    interval=lambda config: None if config.reconstructs else 1,
    loss=_discriminator,
    metrics=("loss/D", "logits/real", "logits/fake", "signs/real", "loss/heads"),
    tracks={"w": _track_typical_w, "signs/real": _track_signs},
    needs_reals=lambda _: True,
)
R1 = Phase(
    id=3,
    name="R1",
    network="D",
    interval=lambda config: config.r1_interval if config.uses_r1 else None,
    loss=_r1,
    metrics=("loss/r1",),
    needs_reals=lambda _: True,
    needs_fake_labels=False,
)
JOINT = Phase(
    id=4,
    name="JOINT",
    network="GD",
    interval=lambda config: 1 if config.reconstructs else None,
    loss=_joint,
    metrics=(*DISCRIMINATOR.metrics, "loss/G", "loss/reconstruction"),
    tracks=DISCRIMINATOR.tracks,
    needs_reals=lambda _: True,
    needs_fake_labels=False,
)
PHASES = [JOINT, GENERATOR, PATH_LENGTH, DISCRIMINATOR, R1]  # in the order in which they run


def intervals(config: StepConfig) -> dict[Phase, int]:
    """The phases that are on, and the steps between two updates of each."""
    return {phase: interval for phase in PHASES if (interval := phase.interval(config))}
