"""Pivotal tuning (Roich et al. 2021): fitting a generator to photos while their projected styles stay fixed.

The synthesis weights and the noise maps are trained, and the mapping is not, so directions in w keep their meaning. A
second loss keeps edits working. When a photo's styles are moved at random, the tuned generator's image must differ from
the photo in the same way as the original generator's image changes.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from stylegan.inference.device_weights import DeviceWeights
from stylegan.inference.perceptual import Perception, Target
from stylegan.inference.projection import batches_of, check_loss, fitting_network, ramp
from stylegan.inference.sampler import apply_synthesis
from stylegan.inference.steps import OnProgress, counting_steps
from stylegan.networks.generator import Generator

DEFAULT_STEPS = 600
_ADAM = optax.scale_by_adam(b2=0.99)
_LEARNING_RATES = {"synthesis": 0.03, "noise": 0.2}
_SHORTEST_WARM_UP = 30  # Steps. Adam's first updates move every weight by the whole rate, which ruins the picture.
_PIXEL_WEIGHT = 10
_EDIT_WEIGHT = 3
_KEPT_TARGETS = 16  # With more batches than this, their features are computed at each step, to bound the memory.
_EDIT_SIZE = 0.4  # in standard deviations of w, along every principal direction at once


def tune(
    model: DeviceWeights,
    photos: np.ndarray,
    w: np.ndarray,
    perception: Perception,
    steps: int,
    seed: int,
    on_progress: OnProgress | None,
) -> DeviceWeights:
    """Fine-tune a copy of `model` to reproduce the uint8 photos [N, H, W, C] from the styles `w`.

    Each photo is trained on for `steps` steps.
    """
    rng = np.random.default_rng(seed)
    network, batches = fitting_network(model), batches_of(model, len(photos))
    residuals = photos.astype(np.int16) - np.concatenate(list(model.synthesise(w, raw=True)))
    tuned = {"synthesis": model.params["params_ema_G"]["synthesis"], "noise": model.params["noise_const"]}
    moments, total = _ADAM.init(tuned), steps * len(batches)
    target_of = functools.lru_cache(_KEPT_TARGETS)(lambda number: perception.target(photos[batches[number]]))
    with counting_steps("Tuning", total, on_progress) as count_step:
        for step in range(total):
            rows = batches[step % len(batches)]
            edited = rng.choice(rows, (len(rows) + 1) // 2, replace=False)
            moves = _EDIT_SIZE * rng.standard_normal((len(edited), 1, w.shape[-1]), np.float32) @ model.basis
            batch = {"w": w[rows], "edited w": w[edited] + moves, "residuals": residuals[edited]}
            fixed = model.params, perception, target_of(step % len(batches))
            rate_share = min(ramp(step, total), (step + 0.5) / _SHORTEST_WARM_UP)
            tuned, moments, loss = _step(network, tuned, moments, rate_share, batch, *fixed)
            check_loss(loss, step)
            count_step()
    return model.with_params(jax.device_get(_with_tuned(model.params, tuned)))


def _with_tuned(weights: dict[str, Any], tuned: dict[str, Any]) -> dict[str, Any]:
    params = weights["params_ema_G"] | {"synthesis": tuned["synthesis"]}
    return weights | {"params_ema_G": params, "noise_const": tuned["noise"]}


@functools.partial(jax.jit, static_argnums=0)
def _step(
    network: Generator,
    tuned: dict[str, Any],
    moments: Any,
    rate_share: float,
    batch: dict[str, Any],
    original: dict[str, Any],
    perception: Perception,
    target: Target,
) -> tuple[dict[str, Any], Any, Array]:
    original_edits = apply_synthesis(network, original, batch["edited w"]).clip(-1, 1)
    wanted_edits = (original_edits + batch["residuals"] / 127.5).clip(-1, 1)

    def loss(tuned: dict[str, Any]) -> Array:
        drawn = apply_synthesis(network, _with_tuned(original, tuned), jnp.concatenate([batch["w"], batch["edited w"]]))
        fits, edits = jnp.split(drawn, [len(batch["w"])])
        fit_loss = perception.distance(fits, target, _PIXEL_WEIGHT).mean()
        return fit_loss + _EDIT_WEIGHT * jnp.square(edits - wanted_edits).mean()

    value, gradients = jax.value_and_grad(loss)(tuned)
    updates, moments = _ADAM.update(gradients, moments)
    moves = {part: optax.tree.scale(-rate_share * rate, updates[part]) for part, rate in _LEARNING_RATES.items()}
    return optax.apply_updates(tuned, moves), moments, value
