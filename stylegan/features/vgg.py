"""VGG-16 (Simonyan and Zisserman 2015), with torchvision's weights as timm publishes them.

Papers measure precision and recall in its second dense layer, and LPIPS is built on its convolutions.
"""

from typing import Any

import numpy as np
from jax import Array, lax
from jax.nn import relu

from stylegan.features.inception import resize_as_tensorflow_1
from stylegan.features.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Published, Shapes, Tensors

published = Published.on_the_hub(
    "timm/vgg16.tv_in1k",
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    fingerprint="bee83e7665a5caf73e7d1fa0ad809a93",
)
WIDTHS = 64, 128, 256, 512, 512  # of the five stages
_STAGES = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # Each convolution's number in the file.
_SIDE, _LEAST_SIDE, _DENSE_WIDTH = 224, 16, 4096
_DENSE = {"pre_logits.fc1": (_DENSE_WIDTH, 512, 7, 7), "pre_logits.fc2": (_DENSE_WIDTH, _DENSE_WIDTH, 1, 1)}


def features(params: Any, images: Array) -> Array:
    """The features [N, 4096] from the second dense layer, after its ReLU. Images are resized as in torch-fidelity."""
    x = _halved(activations(params, resize_as_tensorflow_1(images, _SIDE))[-1]).reshape(len(images), -1)
    for name in _DENSE:
        x = relu(x @ params[name]["kernel"].reshape(x.shape[1], -1) + params[name]["bias"])
    return x


def activations(params: Any, images: Array) -> list[Array]:
    """The output of each stage, before its pooling. Images are not resized, unless they are too small to pool."""
    zoom = -(-_LEAST_SIDE // min(images.shape[1:3]))
    x, ends = (images.repeat(zoom, 1).repeat(zoom, 2) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION, list[Array]()
    for stage in _STAGES:
        x = _halved(x) if ends else x
        for number in stage:
            layer, layout = params[f"features.{number}"], ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(x, layer["kernel"], (1, 1), "SAME", dimension_numbers=layout)
            x = relu(x + layer["bias"])
        ends.append(x)
    return ends


def shapes(dense: bool = True) -> Shapes:
    """The names and shapes of the tensors that a file of weights must hold.

    With `dense=False` the dense layers are left out, since `activations` does not use them.
    """
    kernels, inputs = dict(_DENSE) if dense else {}, 3
    for stage, width in zip(_STAGES, WIDTHS, strict=True):
        for number in stage:
            kernels[f"features.{number}"], inputs = (width, inputs, 3, 3), width
    biases: dict[str, tuple[int, ...]] = {f"{name}.bias": shape[:1] for name, shape in kernels.items()}
    return biases | {f"{name}.weight": shape for name, shape in kernels.items()}


def convert(tensors: Tensors) -> Any:
    """Convert the published tensors to a kernel [height, width, in, out] and a bias for each layer."""
    names = [key.removesuffix(".weight") for key in tensors if key.endswith(".weight")]
    kernels = {name: np.ascontiguousarray(tensors[f"{name}.weight"].transpose(2, 3, 1, 0)) for name in names}
    return {name: {"kernel": kernel, "bias": tensors[f"{name}.bias"]} for name, kernel in kernels.items()}


def _halved(x: Array) -> Array:
    """2×2 max pooling. An odd last row or column is dropped."""
    count, height, width, channels = x.shape
    cells = x[:, : height // 2 * 2, : width // 2 * 2].reshape(count, height // 2, 2, width // 2, 2, channels)
    return cells.max((2, 4))
