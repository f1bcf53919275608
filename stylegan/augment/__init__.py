"""Adaptive discriminator augmentation (Karras et al. 2020, ADA). Every transform is linear in the image."""

from collections.abc import Collection

from jax import Array

from stylegan.augment import colour, geometry
from stylegan.augment.diffaugment import diffaugment
from stylegan.augment.sampling import ParamSampler
from stylegan.augment.warping import warp

# The uniform random numbers that one image takes.
UNIFORMS = geometry.UNIFORMS + colour.UNIFORMS


def augment(images: Array, uniforms: Array, p: Array, groups: Collection[str]) -> Array:
    """Augment images [N, H, W, C], applying each transform with probability `p`.

    All the randomness comes from `uniforms`, [N, UNIFORMS].
    """
    if "diffaugment" in groups:
        return diffaugment(images, ParamSampler(uniforms, p))
    _, height, width, channels = images.shape
    if "blit" in groups or "geometry" in groups:
        images = warp(images, geometry.draw(ParamSampler(uniforms[:, : geometry.UNIFORMS], p), groups, height, width))
    if "colour" in groups:
        images = colour.recolour(
            images, colour.draw(ParamSampler(uniforms[:, geometry.UNIFORMS :], p), grey=channels == 1)
        )
    return images
