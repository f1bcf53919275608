"""The `resnet` and `orig` discriminators."""

import itertools
import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from stylegan import parallel
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.layers import Conv, Dense, activate
from stylegan.networks.mapping import Mapping


class Discriminator(nn.Module):
    architecture: Architecture
    compute: Compute
    mbstd_group: int

    def __call__(self, images: Array, labels: Array) -> Array:
        """Map images [N, H, W, C] and labels [N, label_dim] to logits [N]."""
        return self.logits(images, labels)[0]

    @nn.compact
    def logits(self, images: Array, labels: Array, patches: bool = False) -> tuple[Array, Array | None]:
        """The logits of whole images, [N], and with `patches` also those of their patches, [N, patches]."""
        x, inner, blocks = images, {}, self.architecture.blocks
        for block in reversed(blocks[1:]):
            module = self.compute.block(Block)(self.architecture, self.compute, block, name=f"b{block}")
            x, at_own_size, inner[block // 2] = module(x)
            inner.setdefault(block, at_own_size)

        x = x.astype(jnp.float32)
        x = jnp.concatenate([x, minibatch_stddev(x, self.mbstd_group)], axis=-1)
        x = Head(self.architecture, self.compute, name="b4")(x)
        if self.architecture.label_dim:
            features = x.shape[1]
            mapping = Mapping(features, self.architecture.d_mapping_layers, name="mapping")
            x *= mapping(None, labels) / math.sqrt(features)
        if not patches:
            return x.sum(axis=1), None
        tap = inner[max(blocks[-1] // 8, 8)].astype(jnp.float32)
        return x.sum(axis=1), Conv(1, self.compute.convolutions, name="patch")(tap).reshape(len(x), -1)


def block_layers(architecture: Architecture) -> list[tuple[str, str]]:
    """The block and name of each layer before the head, in the order in which FreezeD counts them."""
    names = ("conv0", "conv1", "skip") if architecture.discriminator == "resnet" else ("conv0", "conv1")
    blocks = [f"b{block}" for block in reversed(architecture.blocks[1:])]
    return [(blocks[0], "fromrgb"), *itertools.product(blocks, names)]


class Block(nn.Module):
    architecture: Architecture
    compute: Compute
    resolution: int

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the block's output, followed by the outputs of its first and second convolutions."""
        ops, clamp = self.compute.convolutions, self.architecture.conv_clamp
        inputs, outputs = (self.architecture.d_features(block) for block in (self.resolution, self.resolution // 2))
        x = x.astype(self.compute.dtype(self.architecture, self.resolution))
        if self.resolution == self.architecture.blocks[-1]:
            x = Conv(inputs, ops, clamp, size=1, name="fromrgb")(x)
        first = Conv(inputs, ops, clamp, name="conv0")(x)
        y = second = Conv(outputs, ops, clamp, down=True, name="conv1")(first)
        if self.architecture.discriminator == "resnet":
            y = (y + Conv(outputs, ops, size=1, down=True, linear=True, name="skip")(x)) * math.sqrt(0.5)
        return y, first, second


class Head(nn.Module):
    architecture: Architecture
    compute: Compute

    @nn.compact
    def __call__(self, x: Array) -> Array:
        features = self.architecture.d_features(4)
        x = Conv(features, self.compute.convolutions, self.architecture.conv_clamp, name="conv")(x)
        features = self.architecture.d_dense_features or features
        # Channels first, which is the order of the rows in published weights.
        x = activate(Dense(features, name="fc")(x.transpose(0, 3, 1, 2).reshape(len(x), -1)))
        return Dense(features if self.architecture.label_dim else 1, name="out")(x)


def minibatch_stddev(x: Array, group: int) -> Array:
    """The minibatch standard deviation feature, [N, H, W, 1], over each `group` consecutive samples.

    Where a device holds only part of a group, the devices pool their samples.
    """
    split = len(x) % group != 0
    pooled = parallel.gather(x) if split else x
    groups = pooled.reshape(-1, group, math.prod(x.shape[1:]))
    spread = jnp.sqrt(groups.var(axis=1) + 1e-8).mean(axis=1).repeat(group)
    return jnp.broadcast_to((parallel.own_part(spread) if split else spread)[:, None, None, None], (*x.shape[:3], 1))
