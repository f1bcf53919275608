"""DiffAugment (Zhao et al. 2020): three changes of colour, a shift and a cutout. It costs next to nothing."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from stylegan.augment.sampling import ParamSampler

_SHIFT = 1 / 8  # of a side, at most
_CUTOUT = 0.2  # of a side, as in Projected GAN


def diffaugment(images: Array, sampler: ParamSampler) -> Array:
    """Apply DiffAugment to images [N, H, W, C]. With p = 1 every transform is applied, as in the paper."""
    return _cut_out(_shifted(_recoloured(images, sampler), sampler), sampler)


def _recoloured(images: Array, sampler: ParamSampler) -> Array:
    """Change the brightness, saturation and contrast. Alpha stays as it is."""
    brightness, saturation, contrast = (
        sampler.uniform(sampler.fires(), limit)[:, None, None, None] for limit in (0.5, 1, 0.5)
    )
    colours = images[..., :3] + brightness
    colours += saturation * (colours - colours.mean(axis=3, keepdims=True))
    colours += contrast * (colours - colours.mean(axis=(1, 2, 3), keepdims=True))
    return jnp.concatenate([colours, images[..., 3:]], axis=3)


def _shifted(images: Array, sampler: ParamSampler) -> Array:
    """Shift each image by whole pixels, and fill the gap with zeros."""
    fires, limits = sampler.fires(), [int(side * _SHIFT + 0.5) for side in images.shape[1:3]]
    starts = [jnp.where(fires, sampler.choice(fires, 2 * limit + 1), limit).astype(jnp.int32) for limit in limits]
    padded = jnp.pad(images, [(0, 0), *((limit, limit) for limit in limits), (0, 0)])
    return jax.vmap(lambda image, y, x: lax.dynamic_slice(image, (y, x, 0), images.shape[1:]))(padded, *starts)


def _cut_out(images: Array, sampler: ParamSampler) -> Array:
    """Zero a rectangle whose centre is anywhere in the image."""
    fires = sampler.fires()

    def covered(side: int) -> Array:
        size = int(side * _CUTOUT + 0.5)
        start = sampler.choice(fires, side + 1 - size % 2)[:, None] - size // 2
        return fires[:, None] & (start <= jnp.arange(side)) & (jnp.arange(side) < start + size)

    rows, columns = map(covered, images.shape[1:3])
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], 0, images)
