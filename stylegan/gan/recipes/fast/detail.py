"""The second stage of the `fast` recipe, which trains the generator's detail blocks on windows of the large picture.

The first stage trains only the blocks below them, against reduced photos, and that goes on throughout. The second adds
one window of each fake at full size, with discriminators of its own. A window has as many pixels as the coarse picture,
so a step costs about twice as much, however large the picture is. Training on windows follows Chai et al. 2022.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.gan import losses
from stylegan.gan.config import Hyperparameters, StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.recipe import ALWAYS, Labelled, Loss, MicroBatch, Phase, Recipe
from stylegan.gan.recipes.fast import heads
from stylegan.gan.recipes.fast.joint_loss import JOINT, Pairs, draw_pairs, emphasis_at, joint_loss, judged, restrained
from stylegan.gan.recipes.stylegan2 import ORDINARY, R1
from stylegan.gan.rng import Draws
from stylegan.gan.state import State
from stylegan.networks.architecture import Architecture
from stylegan.networks.generator import Picture
from stylegan.networks.resampling import block_means

_MARGIN = 2  # coarse pixels around a window that the detail blocks read
_REPORTED = {"loss/D": "loss/detail_D", "loss/heads": "loss/detail_heads"}


class Windows(NamedTuple):
    corners: Array  # [N, 2]: each window's first row and column, in coarse pixels
    keys: Array  # [N], for the noise


def random_windows(architecture: Architecture, draws: Draws) -> Windows:
    """Place a window at random in each picture. Extra ones lie at the edges, which few would reach otherwise."""
    sides, cells = _sides(architecture)

    def place(key: Array) -> Windows:
        corner_key, noise_key = jax.random.split(key)
        corner = jax.random.randint(corner_key, (2,), -(cells // 4), sides - cells + cells // 4 + 1)
        return Windows(jnp.clip(corner, 0, sides - cells), noise_key)

    assert draws.keys is not None
    return jax.vmap(place)(draws.keys)


def real_windows(architecture: Architecture, batch: MicroBatch, windows: Windows) -> MicroBatch:
    """The batch with each real image replaced by its window."""
    pixels = _cut(batch.inputs["reals"], windows.corners * architecture.zoom, _sides(architecture)[0])
    return dataclasses.replace(batch, inputs={**batch.inputs, "reals": pixels}, zoom=1)


def fake_windows(config: StepConfig, params_G: Params, ws: Array, coarse: Picture, windows: Windows) -> Array:
    """Run the detail blocks on a window of each coarse picture, and on a margin around it, which is then cut off."""
    zoom, (sides, cells) = config.architecture.zoom, _sides(config.architecture)
    size = np.minimum(cells + 2 * _MARGIN, sides)
    corners = jnp.clip(windows.corners - _MARGIN, 0, sides - size)
    shapes = [tuple(size << level) for level in range(1, zoom.bit_length()) for _ in range(2)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    numbers = jax.vmap(lambda key: jax.random.normal(key, (ends[-1],)))(windows.keys)
    noise = [part.reshape(-1, *shape) for part, shape in zip(jnp.split(numbers, ends[:-1], 1), shapes, strict=True)]
    below = Picture(*(_cut(part, corners, size) for part in coarse))
    drawn: Any = config.generator.apply({"params": params_G}, ws, noise, below, method="draw")
    return _cut(drawn.image, (windows.corners - corners) * zoom, sides)


def _sides(architecture: Architecture) -> tuple[np.ndarray, np.ndarray]:
    """A window's height and width in its own pixels, which are the coarse picture's too, and in coarse pixels."""
    sides = np.array([architecture.coarse.height, architecture.coarse.width])
    return sides, sides // architecture.zoom


def _cut(images: Array, corners: Array, size: np.ndarray) -> Array:
    shape = (*size.tolist(), images.shape[3])
    return jax.vmap(lambda image, corner: lax.dynamic_slice(image, (*corner, 0), shape))(images, corners)


def _for_windows(state: State) -> State:
    """The state with the windows' discriminators in place of the whole pictures'."""
    return state.replace(state_D=state.state_D.replace(params=state.state_D.params["detail"]))


def _joint_with_windows(config: StepConfig, state: State, _: Hyperparameters, batch: MicroBatch) -> Loss:
    settings, architecture = config.reconstruction, config.architecture
    draws, emphasis = batch.draw(batch.indices), emphasis_at(config, state, batch.indices)
    whole = draw_pairs(config, state, draws, batch.reals, emphasis.is_paired)

    windows, coarse = random_windows(architecture, draws), Picture(whole.features, whole.pairs.fakes)
    reals = real_windows(architecture, batch, windows).reals
    fakes = fake_windows(config, state.state_G.params, whole.ws, coarse, windows)
    pairs = Pairs(reals, heads.feature_maps(config, state.frozen_D, reals.images), fakes)
    gain = restrained(config, 1, state.statistics["loss/detail_heads"])
    (adversarial, reported), features = judged(config, _for_windows(state), draws, pairs, gain)

    cells = _sides(architecture)[1]
    under = lax.stop_gradient(_cut(coarse.image, windows.corners, cells))
    disagreement = jnp.abs(block_means(fakes, *cells.tolist()) - under).reshape(len(under), -1).mean(axis=1)
    loss = adversarial + emphasis.is_paired * settings.feature_weight * features
    loss = settings.detail_weight * (loss + settings.agreement_weight * disagreement)
    metrics = {ours: reported[name] for name, ours in _REPORTED.items()} | {"loss/agreement": disagreement}
    return losses.total(joint_loss(config, state, draws, whole, emphasis), (loss, metrics))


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
