"""Adaptive discriminator augmentation (Karras et al. 2020, ADA). Every transform is linear in the image."""

from collections.abc import Collection

from jax import Array

from stylegan.augment import colour, geometry
from stylegan.augment.dice import Dice
from stylegan.augment.warping import warp

# The uniform random numbers that one image takes.
CHANCES = geometry.CHANCES + colour.CHANCES


def augment(images: Array, chances: Array, p: Array, groups: Collection[str]) -> Array:
    """Transform [N, H, W, C] as `chances`, [N, CHANCES], decide. Each transform fires with probability `p`."""
    _, height, width, channels = images.shape
    if "blit" in groups or "geometry" in groups:
        images = warp(images, geometry.draw(Dice(chances[:, : geometry.CHANCES], p), groups, height, width))
    if "colour" in groups:
        images = colour.recolour(images, colour.draw(Dice(chances[:, geometry.CHANCES :], p), grey=channels == 1))
    return images
