"""The skip generator."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.initial import normal_param
from stylegan.networks.layers import StyledConv, ToImage
from stylegan.networks.mapping import Mapping


class Generator(nn.Module):
    """A pure function of its parameters: the noise is an argument, a map for each of `architecture.noise_shapes`."""

    architecture: Architecture
    compute: Compute

    def setup(self) -> None:
        self.mapping = Mapping(self.architecture.w_dim, self.architecture.mapping_layers)
        self.synthesis = Synthesis(self.architecture, self.compute)

    def __call__(self, z: Array, labels: Array, noise: Sequence[Array]) -> Array:
        return self.synthesise(self.map(z, labels), noise)

    def map(self, z: Array, labels: Array) -> Array:
        """[N, z_dim] and [N, label_dim] to [N, styles, w_dim], the same w for every style."""
        return jnp.repeat(self.mapping(z, labels)[:, None], self.architecture.num_styles, axis=1)

    def synthesise(self, ws: Array, noise: Sequence[Array]) -> Array:
        """[N, styles, w_dim] and maps of [N or 1, H, W] to images, nominally within [-1, 1]."""
        return self.synthesis(ws, noise)


class Synthesis(nn.Module):
    architecture: Architecture
    compute: Compute

    @nn.compact
    def __call__(self, ws: Array, noise: Sequence[Array]) -> Array:
        x, image = FirstBlock(self.architecture, self.compute, name="b4")(ws[:, :2], noise[0])
        for k, block in enumerate(self.architecture.blocks[1:]):
            # A block's first style is also the one with which the block before it made its image.
            layer = 2 * k + 1
            module = self.compute.block(Block)(self.architecture, self.compute, block, name=f"b{block}")
            x, detail = module(x, ws[:, layer : layer + 3], noise[layer : layer + 2])
            image = self.compute.convolutions.upsample(image) + detail
        return image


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
