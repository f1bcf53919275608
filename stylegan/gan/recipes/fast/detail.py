"""The second stage of the `fast` recipe, which trains the generator's detail blocks on windows of the large picture.

The first stage trains only the blocks below them, against reduced photos, and that goes on throughout. The second adds
one window of each fake at full size, with discriminators of its own. Training on windows follows Chai et al. 2022.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from stylegan.gan import losses
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.recipe import ALWAYS, Labelled, Loss, MicroBatch, Phase, Recipe
from stylegan.gan.recipes.fast import heads
from stylegan.gan.recipes.fast.joint_loss import (
    JOINT,
    draw_pairs,
    emphasis_at,
    heads_losses,
    joint_loss,
    ordinary_losses,
    restrained,
)
from stylegan.gan.recipes.fast.transparency import in_range, visible
from stylegan.gan.recipes.fast.windows import (
    Windows,
    at_the_edge,
    enlarged_windows,
    fake_windows,
    random_windows,
    real_windows,
)
from stylegan.gan.recipes.stylegan2 import ORDINARY, R1
from stylegan.gan.state import State
from stylegan.networks.generator import Picture
from stylegan.networks.resampling import block_means, pad_image

_REPORTED = {"loss/D": "loss/detail_D", "loss/heads": "loss/detail_heads"}


def judged_windows(config: StepConfig, state: State, reals: Labelled, fakes: Array) -> Loss:
    """Both networks' adversarial losses on windows, which are too many to need augmenting.

    A backbone's gradient is rough, and would leave hatching and speckle. So it is smoothed, and the ordinary
    discriminator, which could hardly see such faint patterns, gets sharpened windows.
    """
    settings, labels, fakes = config.reconstruction, reals.labels, in_range(config, fakes)
    smooth = fakes - settings.gradient_smoothing * _finest(fakes)
    for_heads = smooth + stop_gradient(fakes - smooth)  # the fakes' values, with the gradient of `smooth`
    maps = (heads.feature_maps(config, state.frozen_D, x) for x in (reals.images, for_heads))
    sharp = (x + settings.sharpening * _finest(x) for x in (visible(config, reals.images), visible(config, fakes)))
    state, gain = _for_windows(state), restrained(config, 1, state.statistics["loss/detail_heads"])
    loss, reported = losses.total(
        ordinary_losses(config, state, *(Labelled(x, labels) for x in sharp)),
        heads_losses(config, state, *maps, labels=labels, gain=gain),
    )
    return loss, {ours: reported[name] for name, ours in _REPORTED.items()}


def departure(config: StepConfig, windows: Windows, fakes: Array, coarse: Array) -> Loss:
    """The penalty for the windows' difference from the coarse picture, enlarged.

    It is heaviest at the picture's edge. StyleGAN2 pads with grey when it upsamples, and the judges alone would never
    teach such narrow blocks to paint that frame over.
    """
    settings, architecture = config.reconstruction, config.architecture
    difference = fakes - enlarged_windows(architecture, coarse, windows)
    weights = settings.enlargement_weight + settings.edge_weight * at_the_edge(architecture, windows)
    reduced = block_means(difference, *(side // architecture.zoom for side in fakes.shape[1:3]))
    disagreement, squares = (x.reshape(len(x), -1).mean(axis=1) for x in (jnp.abs(reduced), weights * difference**2))
    return settings.agreement_weight * disagreement + squares, {"loss/agreement": disagreement}


def _finest(images: Array) -> Array:
    """What the filter [1, 2, 1] / 4 removes from the images."""
    x = pad_image(images, 1, 1)
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return images - (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16


def _for_windows(state: State) -> State:
    """The state with the windows' discriminators in place of the whole pictures'."""
    return state.replace(state_D=state.state_D.replace(params=state.state_D.params["detail"]))


def _joint_with_windows(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    draws, emphasis = batch.draw(batch.indices), emphasis_at(config, state, batch.indices)
    whole = draw_pairs(config, state, draws, batch.reals, emphasis.is_paired)
    windows, coarse = random_windows(config.architecture, draws), Picture(whole.features, whole.fakes)
    reals = real_windows(config.architecture, batch, windows).reals
    fakes = fake_windows(config, state.state_G.params, whole.ws, coarse, windows)
    loss, metrics = losses.total(
        judged_windows(config, state, reals, fakes), departure(config, windows, fakes, coarse.image)
    )
    of_windows = config.reconstruction.detail_weight * loss, metrics
    return losses.total(joint_loss(config, state, draws, whole, emphasis), of_windows)


def _r1_with_windows(config: StepConfig, state: State, hyperparameters: Hyperparameters, batch: MicroBatch) -> Loss:
    windows = random_windows(config.architecture, batch.draw(batch.indices))
    penalty, _ = R1.loss(
        config, _for_windows(state), hyperparameters, real_windows(config.architecture, batch, windows)
    )
    return losses.total(R1.loss(config, state, hyperparameters, batch), (penalty, {}))


class HeadsAndWindowJudges(heads.Heads):
    """The heads, whose weights come with those of a second ordinary discriminator and second heads, for the windows."""

    def init(self, config: StepConfig, key: Array, frozen: Params, example: Labelled) -> Mapping[str, Params]:
        ordinary, own = ORDINARY.init(config, key, frozen, example), super().init(config, key, frozen, example)
        return {kind: {**own[kind], "detail": {**ordinary.get(kind, {}), **own[kind]}} for kind in own}


def _first_stage(config: StepConfig) -> range:
    return range(round(config.reconstruction.coarse_kimg * 1000))


def _second_stage(config: StepConfig) -> range:
    return range(_first_stage(config).stop, ALWAYS)


def _in_stages(phase: Phase, **later: Any) -> tuple[Phase, Phase]:
    second = dataclasses.replace(phase, name=f"{phase.name}_DETAIL", stage=_second_stage, **later)
    return dataclasses.replace(phase, stage=_first_stage), second


_STAGED = {
    JOINT: _in_stages(JOINT, loss=_joint_with_windows, extra_work=0.7),
    R1: _in_stages(R1, loss=_r1_with_windows),
}
_JUDGES = ORDINARY, HeadsAndWindowJudges()


def with_detail(recipe: Recipe) -> Recipe:
    """The `fast` recipe in two stages."""
    return dataclasses.replace(
        recipe,
        phases=tuple(staged for phase in recipe.phases for staged in _STAGED.get(phase, (phase,))),
        judges=_JUDGES,
        metrics=(*recipe.metrics, *_REPORTED.values(), "loss/agreement"),
    )
