"""DINOv2's vision transformers ViT-S/14, ViT-B/14 and ViT-L/14 (Oquab et al. 2023).

Layers have the names that they have in the published file.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.features.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Published, Shapes, Tensors

_PATCH, _HEAD_WIDTH = 14, 64
_GRID, _LEAST_GRID, _TRAINED_GRID = 16, 4, 37  # in patches a side
_PERCEPTUAL_DEPTHS = 2, 4, 6
_EMBEDDING = "embeddings.patch_embeddings.projection"


@dataclasses.dataclass(frozen=True)
class DinoV2:
    published: Published
    width: int
    depth: int

    def features(self, params: Any, images: Array, grid: int = _GRID) -> Array:
        """The class token [N, width] of each image, after resizing the image to `grid` × `grid` patches.

        The default is 224×224 pixels.
        """
        last, _ = _encode(params, _embed(params, images, grid, grid), self.depth)
        return _norm(params, "layernorm", last[:, 0])

    def activations(self, params: Any, images: Array) -> list[Array]:
        """Patch tokens for a perceptual loss: after the embedding, and after each of three early layers.

        To save time, a small image is enlarged to about twice its size, and not to 224×224.
        """
        rows, columns = (min(max(math.ceil(2 * side / _PATCH), _LEAST_GRID), _GRID) for side in images.shape[1:3])
        patches = _embed(params, images, rows, columns)
        _, each = _encode(params, patches, max(_PERCEPTUAL_DEPTHS))
        return [patches, *(each[depth - 1, :, 1:].reshape(patches.shape) for depth in _PERCEPTUAL_DEPTHS)]

    def shapes(self) -> Shapes:
        """The names and shapes of the tensors that a file of weights must hold."""
        layer = self._layer_shapes().items()
        layers = {f"encoder.layer.{n}.{name}": shape for n in range(self.depth) for name, shape in layer}
        return self._other_shapes() | layers

    def convert(self, tensors: Tensors) -> Any:
        """Convert the published tensors to `params`, with matrices as [in, out].

        The layers are stacked for `lax.scan`, so that only one is compiled.
        """
        params: dict[str, Any] = {name: tensors[name] for name in self._other_shapes()}
        params[f"{_EMBEDDING}.weight"] = tensors[f"{_EMBEDDING}.weight"].transpose(2, 3, 1, 0).reshape(-1, self.width)
        params["layers"] = {
            name: np.array([tensors[f"encoder.layer.{n}.{name}"].T for n in range(self.depth)], order="C")
            for name in self._layer_shapes()
        }
        return params

    def _layer_shapes(self) -> dict[str, tuple[int, ...]]:
        width = self.width
        weights = {
            "norm1": (width,),
            **{f"attention.attention.{part}": (width, width) for part in ("query", "key", "value")},
            "attention.output.dense": (width, width),
            "norm2": (width,),
            "mlp.fc1": (4 * width, width),
            "mlp.fc2": (width, 4 * width),
        }
        return {
            **{f"{name}.weight": shape for name, shape in weights.items()},
            **{f"{name}.bias": shape[:1] for name, shape in weights.items()},
            "layer_scale1.lambda1": (width,),
            "layer_scale2.lambda1": (width,),
        }

    def _other_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f"{_EMBEDDING}.weight": (self.width, 3, _PATCH, _PATCH),
            f"{_EMBEDDING}.bias": (self.width,),
            "embeddings.cls_token": (1, 1, self.width),
            "embeddings.position_embeddings": (1, 1 + _TRAINED_GRID**2, self.width),
            "layernorm.weight": (self.width,),
            "layernorm.bias": (self.width,),
        }


SMALL = DinoV2(
    Published.on_the_hub(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        fingerprint="a87a758be691dadd14980f4defd7a0d7",
    ),
    width=384,
    depth=12,
)
BASE = DinoV2(
    Published.on_the_hub(
        "facebook/dinov2-base",
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        fingerprint="c4f6619d7ed3f98aaf64e541eadadc38",
    ),
    width=768,
    depth=12,
)
LARGE = DinoV2(
    Published.on_the_hub(
        "facebook/dinov2-large",
        "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
        fingerprint="0f65b1562ab16c29acd614084e1fd158",
    ),
    width=1024,
    depth=24,
)


def _embed(params: Any, images: Array, rows: int, columns: int) -> Array:
    """Resize and normalise the images, and embed their patches as [N, rows, columns, width]."""
    images = jax.image.resize(images, (len(images), rows * _PATCH, columns * _PATCH, 3), "cubic")
    images = (images / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    patches = images.reshape(-1, rows, _PATCH, columns, _PATCH, 3).swapaxes(2, 3)
    return _dense(params, _EMBEDDING, patches.reshape(len(images), rows, columns, -1))


def _encode(params: Any, patches: Array, depth: int) -> tuple[Array, Array]:
    """Run the first `depth` transformer layers.

    Returns the last layer's tokens [N, 1 + patches, width], and the tokens after every layer, stacked.
    """
    count, rows, columns, width = patches.shape
    positions = params["embeddings.position_embeddings"][0]
    grid = positions[1:].reshape(_TRAINED_GRID, _TRAINED_GRID, width)
    patches += jnp.einsum("ry,cx,yxw->rcw", _bicubic(rows), _bicubic(columns), grid)
    class_token = jnp.broadcast_to(params["embeddings.cls_token"] + positions[0], (count, 1, width))

    def step(x: Array, number: Array) -> tuple[Array, Array]:
        x = _layer({name: stack[number] for name, stack in params["layers"].items()}, x)
        return x, x

    return lax.scan(step, jnp.concatenate([class_token, patches.reshape(count, -1, width)], 1), jnp.arange(depth))


def _bicubic(size: int) -> np.ndarray:
    """The matrix [size, _TRAINED_GRID] that resamples the position embeddings along one axis.

    It matches PyTorch's bicubic resize: Keys's kernel with a = −¾, and edges repeated.
    """
    centres = (np.arange(size) + 0.5) * _TRAINED_GRID / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4))
    return np.einsum("st,sti->si", weights, np.eye(_TRAINED_GRID)[taps.clip(0, _TRAINED_GRID - 1)]).astype(np.float32)


def _layer(params: Any, x: Array) -> Array:
    x += params["layer_scale1.lambda1"] * _attend(params, _norm(params, "norm1", x))
    hidden = jax.nn.gelu(_dense(params, "mlp.fc1", _norm(params, "norm2", x)), approximate=False)
    return x + params["layer_scale2.lambda1"] * _dense(params, "mlp.fc2", hidden)


def _attend(params: Any, x: Array) -> Array:
    query, key, value = (
        _dense(params, f"attention.attention.{part}", x).reshape(*x.shape[:2], -1, _HEAD_WIDTH)
        for part in ("query", "key", "value")
    )
    attention = jax.nn.softmax(jnp.einsum("nqhc,nkhc->nhqk", query / math.sqrt(_HEAD_WIDTH), key))
    return _dense(params, "attention.output.dense", jnp.einsum("nhqk,nkhc->nqhc", attention, value).reshape(x.shape))


def _dense(params: Any, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def _norm(params: Any, name: str, x: Array) -> Array:
    x -= x.mean(-1, keepdims=True)
    return (
        x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * params[f"{name}.weight"] + params[f"{name}.bias"]
    )
