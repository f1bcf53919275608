"""StyleGAN2's generator: a mapping network, and blocks whose images are summed through skip connections."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.initial import normal_param
from stylegan.networks.layers import StyledConv, ToImage
from stylegan.networks.mapping import Mapping

# The entries of a checkpoint that sampling needs, beside `architecture`.
EMA_ENTRIES = "params_ema_G", "w_avg", "noise_const"


class Picture(NamedTuple):
    """What one block of the generator passes to the next."""

    features: Array  # [N, h, w, features]
    image: Array  # [N, h, w, C]


class Generator(nn.Module):
    """StyleGAN2's generator. It draws no noise itself: pass one map for each of `architecture.noise_shapes`."""

    architecture: Architecture
    compute: Compute

    def setup(self) -> None:
        self.mapping = Mapping(self.architecture.w_dim, self.architecture.mapping_layers)
        self.synthesis = Synthesis(self.architecture, self.compute)

    def __call__(self, z: Array, labels: Array, noise: Sequence[Array]) -> Array:
        return self.synthesise(self.map(z, labels), noise)

    def map(self, z: Array, labels: Array) -> Array:
        """Map z [N, z_dim] and labels [N, label_dim] to ws [N, styles, w_dim], with the same w for every style."""
        return jnp.repeat(self.mapping(z, labels)[:, None], self.architecture.num_styles, axis=1)

    def synthesise(self, ws: Array, noise: Sequence[Array]) -> Array:
        """Make images, nominally within [-1, 1], from ws [N, styles, w_dim] and noise maps [N or 1, H, W]."""
        return self.synthesis(ws, noise).image

    def draw(self, ws: Array, noise: Sequence[Array], below: Picture | None = None) -> Picture:
        """Run only the blocks that `noise` has maps for: the first ones, or after `below` the last ones.

        `below` may be any rectangle of the earlier blocks' picture, if `noise` has the matching size.
        """
        return self.synthesis(ws, noise, below)


def build_generator(architecture: Architecture, compute: Compute) -> Generator:
    """The generator that an architecture describes. Training, sampling and projection all get theirs here."""
    return Generator(architecture, compute)


class Synthesis(nn.Module):
    architecture: Architecture
    compute: Compute

    @nn.compact
    def __call__(self, ws: Array, noise: Sequence[Array], below: Picture | None = None) -> Picture:
        blocks, later = self.architecture.blocks, noise if below else noise[1:]
        first = len(blocks) - len(later) // 2 if below else 1
        x, image = below or FirstBlock(self.architecture, self.compute, name="b4")(ws[:, :2], noise[0])
        for k, maps in enumerate(zip(later[::2], later[1::2], strict=True), first):
            module = self.compute.block(Block)(self.architecture, self.compute, blocks[k], name=f"b{blocks[k]}")
            # A block's first style is also the one with which the block before it made its image.
            x, detail = module(x, ws[:, 2 * k - 1 : 2 * k + 2], maps)
            image = self.compute.convolutions.upsample(image) + detail
        return Picture(x, image)


class FirstBlock(nn.Module):
    architecture: Architecture
    compute: Compute

    @nn.compact
    def __call__(self, ws: Array, noise: Array) -> tuple[Array, Array]:
        features, clamp = self.architecture.features(4), self.architecture.conv_clamp
        const = normal_param(self, "const", (*self.architecture.grid(4), features))
        x = jnp.broadcast_to(const, (len(ws), *const.shape))
        x = StyledConv(features, self.compute.convolutions, clamp, name="conv1")(x, ws[:, 0], noise)
        return x, ToImage(self.architecture.channels, self.compute.convolutions, clamp, name="torgb")(x, ws[:, 1])


class Block(nn.Module):
    architecture: Architecture
    compute: Compute
    resolution: int

    @nn.compact
    def __call__(self, x: Array, ws: Array, noise: Sequence[Array]) -> tuple[Array, Array]:
        features, clamp = self.architecture.features(self.resolution), self.architecture.conv_clamp
        x = x.astype(self.compute.dtype(self.architecture, self.resolution))
        x = StyledConv(features, self.compute.convolutions, clamp, up=True, name="conv0")(x, ws[:, 0], noise[0])
        x = StyledConv(features, self.compute.convolutions, clamp, name="conv1")(x, ws[:, 1], noise[1])
        return x, ToImage(self.architecture.channels, self.compute.convolutions, clamp, name="torgb")(x, ws[:, 2])
