"""DINOv2's smallest vision transformer, ViT-S/14 (Oquab et al. 2023).

Layers have the names that they have in the published file.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.features.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Published, Shapes, Tensors

_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
PUBLISHED = Published(
    f"https://huggingface.co/facebook/dinov2-small/resolve/{_REVISION}/model.safetensors",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    hub_address=f"hf://facebook/dinov2-small/model.safetensors@{_REVISION}",
)
_WIDTH, _DEPTH, _HEADS, _PATCH = 384, 12, 6, 14
_GRID, _LEAST_GRID, _TRAINED_GRID = 16, 4, 37  # in patches a side
_PERCEPTUAL_DEPTHS = 2, 4, 6
_EMBEDDING = "embeddings.patch_embeddings.projection"
_LAYER_WEIGHTS = {
    "norm1": (_WIDTH,),
    **{f"attention.attention.{part}": (_WIDTH, _WIDTH) for part in ("query", "key", "value")},
    "attention.output.dense": (_WIDTH, _WIDTH),
    "norm2": (_WIDTH,),
    "mlp.fc1": (4 * _WIDTH, _WIDTH),
    "mlp.fc2": (_WIDTH, 4 * _WIDTH),
}
_LAYER = {
    **{f"{name}.weight": shape for name, shape in _LAYER_WEIGHTS.items()},
    **{f"{name}.bias": shape[:1] for name, shape in _LAYER_WEIGHTS.items()},
    "layer_scale1.lambda1": (_WIDTH,),
    "layer_scale2.lambda1": (_WIDTH,),
}
_OUTSIDE_THE_LAYERS = {
    f"{_EMBEDDING}.weight": (_WIDTH, 3, _PATCH, _PATCH),
    f"{_EMBEDDING}.bias": (_WIDTH,),
    "embeddings.cls_token": (1, 1, _WIDTH),
    "embeddings.position_embeddings": (1, 1 + _TRAINED_GRID**2, _WIDTH),
    "layernorm.weight": (_WIDTH,),
    "layernorm.bias": (_WIDTH,),
}


def features(params: Any, images: Array, grid: int = _GRID) -> Array:
    """[N, 384], the class token of the whole image at `grid` patches a side: by default 224×224."""
    last, _ = _encode(params, _embed(params, images, grid, grid), _DEPTH)
    return _norm(params, "layernorm", last[:, 0])


def activations(params: Any, images: Array) -> list[Array]:
    """The patches, as embedded and after three early layers. A small image is only doubled, which costs far less."""
    rows, columns = (min(max(math.ceil(2 * side / _PATCH), _LEAST_GRID), _GRID) for side in images.shape[1:3])
    patches = _embed(params, images, rows, columns)
    _, each = _encode(params, patches, max(_PERCEPTUAL_DEPTHS))
    return [patches, *(each[depth - 1, :, 1:].reshape(patches.shape) for depth in _PERCEPTUAL_DEPTHS)]


def shapes() -> Shapes:
    """What a file must hold."""
    layers = {f"encoder.layer.{n}.{name}": shape for n in range(_DEPTH) for name, shape in _LAYER.items()}
    return _OUTSIDE_THE_LAYERS | layers


def convert(tensors: Tensors) -> Any:
    """Stack the layers, so that one is compiled and not twelve. Matrices become [in, out]."""
    params: dict[str, Any] = {name: tensors[name] for name in _OUTSIDE_THE_LAYERS}
    params[f"{_EMBEDDING}.weight"] = tensors[f"{_EMBEDDING}.weight"].transpose(2, 3, 1, 0).reshape(-1, _WIDTH)
    params["layers"] = {
        name: np.array([tensors[f"encoder.layer.{n}.{name}"].T for n in range(_DEPTH)], order="C") for name in _LAYER
    }
    return params


def _embed(params: Any, images: Array, rows: int, columns: int) -> Array:
    """[N, rows, columns, width]"""
    images = jax.image.resize(images, (len(images), rows * _PATCH, columns * _PATCH, 3), "cubic")
    images = (images / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    patches = images.reshape(-1, rows, _PATCH, columns, _PATCH, 3).swapaxes(2, 3)
    return _dense(params, _EMBEDDING, patches.reshape(len(images), rows, columns, -1))


def _encode(params: Any, patches: Array, depth: int) -> tuple[Array, Array]:
    """The tokens [N, 1 + patches, width] after `depth` layers, and after each of them."""
    count, rows, columns, _ = patches.shape
    positions = params["embeddings.position_embeddings"][0]
    grid = positions[1:].reshape(_TRAINED_GRID, _TRAINED_GRID, _WIDTH)
    patches += jnp.einsum("ry,cx,yxw->rcw", _bicubic(rows), _bicubic(columns), grid)
    class_token = jnp.broadcast_to(params["embeddings.cls_token"] + positions[0], (count, 1, _WIDTH))

    def step(x: Array, number: Array) -> tuple[Array, Array]:
        x = _layer({name: stack[number] for name, stack in params["layers"].items()}, x)
        return x, x

    return lax.scan(step, jnp.concatenate([class_token, patches.reshape(count, -1, _WIDTH)], 1), jnp.arange(depth))


def _bicubic(size: int) -> np.ndarray:
    """[size, trained size]. Positions are resampled as PyTorch does it: Keys's kernel with a = −¾, edges repeated."""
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
        _dense(params, f"attention.attention.{part}", x).reshape(*x.shape[:2], _HEADS, -1)
        for part in ("query", "key", "value")
    )
    attention = jax.nn.softmax(jnp.einsum("nqhc,nkhc->nhqk", query / math.sqrt(_WIDTH / _HEADS), key))
    return _dense(params, "attention.output.dense", jnp.einsum("nhqk,nkhc->nqhc", attention, value).reshape(x.shape))


def _dense(params: Any, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def _norm(params: Any, name: str, x: Array) -> Array:
    x -= x.mean(-1, keepdims=True)
    return (
        x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * params[f"{name}.weight"] + params[f"{name}.bias"]
    )
