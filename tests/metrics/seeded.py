"""The inputs from which `peers.npz` was recorded. They need only NumPy, whose RandomState never changes its draws."""

import zlib

import numpy as np

IMAGE_SIZES = {"small": (32, 32), "wide": (240, 400)}  # One is enlarged, and the other shrunk along an axis.
# The numbers of reals, fakes and dimensions.
FEATURE_SETS = {"many": (1100, 1200, 16), "few": (20, 12, 64)}
# VGG-16's dense layers, made narrow.
VGG_DENSE = {
    "pre_logits.fc1.weight": (32, 512, 7, 7),
    "pre_logits.fc1.bias": (32,),
    "pre_logits.fc2.weight": (16, 32, 1, 1),
    "pre_logits.fc2.bias": (16,),
}


def image(size):
    """uint8 [1, H, W, 3]: coloured squares under noise."""
    rng, (height, width) = np.random.RandomState(0), IMAGE_SIZES[size]
    squares = rng.randint(0, 200, (4, 4, 3)).repeat(height // 4, 0).repeat(width // 4, 1)
    return (squares + rng.randint(0, 56, squares.shape)).astype(np.uint8)[None]


def tensor(name, shape):
    """Random weights that keep activations near 1, so that the last layer still depends on the image."""
    uniform = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype(np.float32)
    if len(shape) > 1:
        return uniform * np.float32(np.sqrt(6 / np.prod(shape[1:])))
    return 1 + uniform / 4 if name.endswith(("bn.weight", "running_var")) else uniform / 20


def features(case):
    """Reals and fakes that overlap in part."""
    rng, (reals, fakes, width) = np.random.RandomState(1), FEATURE_SETS[case]
    mixing = rng.randn(width, width) / np.arange(1, width + 1)[:, None]
    return tuple(np.float32(x @ mixing + 1) for x in (rng.randn(reals, width), 0.8 * rng.randn(fakes, width) + 0.4))
