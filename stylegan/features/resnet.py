"""The stem and first three stages of a ResNet (He et al. 2016), from the files that timm publishes.

Each batch norm is folded into the convolution before it.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import relu

from stylegan.features.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Published, Shapes, Tensors
from stylegan.networks.convolution import Convolutions
from stylegan.networks.resampling import pad_image

_WIDTH = 64
_NORM = "weight", "bias", "running_mean", "running_var"
_NORM_EPSILON = 1e-5


class Layer(NamedTuple):
    """A convolution and its batch norm: their names in the file of weights, and the convolution's sizes."""

    conv: str
    norm: str
    inputs: int
    outputs: int
    size: int
    stride: int = 1


class Block(NamedTuple):
    residual: list[Layer]
    shortcut: Layer | None


class Moments(NamedTuple):
    """The mean and variance of each channel of an activation."""

    mean: np.ndarray
    variance: np.ndarray


_STEM = Layer("conv1", "bn1", 3, _WIDTH, size=7, stride=2)


@dataclasses.dataclass(frozen=True)
class ResNet:
    published: Published
    depths: tuple[int, ...]  # the blocks in each stage
    bottleneck: bool = False

    def taps(self, params: Any, images: Array, convolutions: Convolutions) -> list[Array]:
        """Run the network on RGB images in 0…255, and return each stage's output, at strides 4, 8 and 16."""

        def apply(layer: Layer, x: Array) -> Array:
            kernel, bias = (params[layer.conv][name].astype(x.dtype) for name in ("kernel", "bias"))
            return _convolve(x, kernel, layer.stride, convolutions) + bias

        standardised = ((images / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).astype(images.dtype)
        x, taps = _max_pool(relu(apply(_STEM, standardised))), []
        for stage in self._stages():
            for (*hidden, last), shortcut in stage:
                y = x
                for layer in hidden:
                    y = relu(apply(layer, y))
                x = relu(apply(last, y) + (apply(shortcut, x) if shortcut else x))
            taps.append(x)
        return taps

    def moments(self, tensors: Tensors) -> list[Moments]:
        """Estimate the mean and variance of each stage's output from the weights alone (Nagel et al. 2019).

        A batch norm's output is assumed to be Gaussian, with its bias as the mean and its weight as the standard
        deviation.
        """

        def after(layer: Layer) -> Moments:
            return Moments(tensors[f"{layer.norm}.bias"], np.square(tensors[f"{layer.norm}.weight"]))

        x, taps = _rectified(after(_STEM)), []
        for stage in self._stages():
            for residual, shortcut in stage:
                x = _rectified(Moments(*np.add(after(residual[-1]), after(shortcut) if shortcut else x)))
            taps.append(x)
        return taps

    def shapes(self) -> Shapes:
        """The names and shapes of the tensors that a file of weights must hold."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in self._layers():
            shapes[f"{layer.conv}.weight"] = layer.outputs, layer.inputs, layer.size, layer.size
            shapes |= {f"{layer.norm}.{name}": (layer.outputs,) for name in _NORM}
        return shapes

    def convert(self, tensors: Tensors) -> Any:
        """Convert the published tensors to a kernel [size, size, in, out] and a bias for each layer."""
        params = {}
        for layer in self._layers():
            weight, bias, mean, variance = (tensors[f"{layer.norm}.{name}"] for name in _NORM)
            gain = weight / np.sqrt(variance + _NORM_EPSILON)
            kernel = np.ascontiguousarray(tensors[f"{layer.conv}.weight"].transpose(2, 3, 1, 0) * gain)
            params[layer.conv] = {"kernel": kernel, "bias": bias - mean * gain}
        return params

    def _layers(self) -> list[Layer]:
        blocks = [block for stage in self._stages() for block in stage]
        return [_STEM, *(layer for residual, shortcut in blocks for layer in (*residual, shortcut) if layer)]

    def _stages(self) -> Iterator[list[Block]]:
        inputs = _WIDTH
        for stage, depth in enumerate(self.depths):
            blocks = []
            for index in range(depth):
                stride = 2 if stage and not index else 1
                blocks.append(self._block(f"layer{stage + 1}.{index}", inputs, _WIDTH << stage, stride))
                inputs = blocks[-1].residual[-1].outputs
            yield blocks

    def _block(self, name: str, inputs: int, width: int, stride: int) -> Block:
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if self.bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        residual = [Layer(f"{name}.conv{n}", f"{name}.bn{n}", *shape) for n, shape in enumerate(shapes, 1)]
        shortcut = Layer(f"{name}.downsample.0", f"{name}.downsample.1", inputs, residual[-1].outputs, 1, stride)
        return Block(residual, shortcut if shortcut.outputs != inputs else None)


# By the values of `feature_d.backbone`.
RESNETS = {
    "timm/resnet18.a1_in1k": ResNet(
        Published.on_the_hub(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
        depths=(2, 2, 2),
    ),
    "timm/resnet50.a1_in1k": ResNet(
        Published.on_the_hub(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
        depths=(3, 4, 6),
        bottleneck=True,
    ),
}


def _convolve(x: Array, kernel: Array, stride: int, convolutions: Convolutions) -> Array:
    """A convolution, padded so that a side of n pixels becomes ⌈n / stride⌉."""
    if len(kernel) == 1:
        return convolutions.pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    if len(kernel) == _STEM.size:
        return _stem_convolution(x, kernel)
    return convolutions.same(x, kernel) if stride == 1 else convolutions.strided(pad_image(x, 1, 1), kernel)


def _stem_convolution(x: Array, kernel: Array) -> Array:
    """The stem's 7×7 convolution at stride 2.

    It is computed as space-to-depth by 2 and then a 4×4 convolution at stride 1, which has a cheaper gradient.
    """

    def in_cells(x: Array) -> Array:
        count, height, width, channels = x.shape
        cells = x.reshape(count, height // 2, 2, width // 2, 2, channels).swapaxes(2, 3)
        return cells.reshape(count, height // 2, width // 2, -1)

    x = in_cells(jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)]))
    kernel = in_cells(pad_image(jnp.moveaxis(kernel, 3, 0), 1, 0))
    return lax.conv_general_dilated(x, kernel, (1, 1), [(2, 1)] * 2, dimension_numbers=("NHWC", "OHWI", "NHWC"))


def _max_pool(x: Array) -> Array:
    """3×3 max pooling at stride 2, for values ≥ 0. `where` has a far cheaper gradient than `reduce_window`."""
    x = pad_image(x, 1, 1)
    for axis in (1, 2):
        length = x.shape[axis] - 2
        x, *others = (lax.slice_in_dim(x, start, start + length, 2, axis) for start in range(3))
        for other in others:
            x = jnp.where(other > x, other, x)
    return x


def _rectified(normal: Moments) -> Moments:
    mean, deviation = normal.mean, np.sqrt(normal.variance + 1e-12)
    passed = np.vectorize(math.erfc)(-mean / deviation / math.sqrt(2)) / 2
    density = np.exp(-np.square(mean / deviation) / 2) / np.sqrt(2 * np.pi)
    first = mean * passed + deviation * density
    second = (np.square(mean) + normal.variance) * passed + mean * deviation * density
    return Moments(first, np.maximum(second - np.square(first), 0))
