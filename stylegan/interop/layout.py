"""The paths and shapes of this package's arrays, and `Variable`, which says how another format stores one.

The shapes are spelt out here because asking Flax for them would start JAX, and a trainer reads its source network
before it has chosen its devices.
"""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from stylegan.networks.architecture import Architecture

Shape = tuple[int, ...]
Shapes = dict[str, Shape]  # by paths such as synthesis/b8/conv0/weight, w_avg and noise_const/3

MAPPING_MULTIPLIER = 0.01
LOW_PASS = (np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64).astype(np.float32)
# Our kernels are HWIO, our constant input HWC, and our dense weights (in, out).
OIHW, CHW, OUT_IN = (3, 2, 0, 1), (2, 0, 1), (1, 0)


@dataclasses.dataclass(frozen=True)
class Variable:
    """How another format stores one of our arrays: its name, axes and scale. Ours is `gain` × theirs + `offset`."""

    name: str
    axes: tuple[int, ...] | None = None  # the permutation from our axis order to theirs
    extra_axes: tuple[int, ...] = ()  # the positions of their axes of length 1, which ours lacks
    flipped: bool = False  # whether a kernel is reversed on its two spatial axes
    gain: float = 1
    offset: float = 0

    def shape(self, ours: Shape) -> Shape:
        return self._arranged(np.broadcast_to(0, ours)).shape

    def rearranged(self, theirs: np.ndarray) -> np.ndarray:
        """The other format's array with its axes in our order. It is a view, and the gain is not applied."""
        array = theirs.squeeze(self.extra_axes)
        array = array.transpose(np.argsort(self.axes)) if self.axes else array
        return array[::-1, ::-1] if self.flipped else array

    def to_ours(self, theirs: np.ndarray) -> np.ndarray:
        array = self.rearranged(theirs)
        if (self.gain, self.offset) != (1, 0):
            array = array.astype(np.float64) * self.gain + self.offset
        return np.array(array, np.float32, order="C")

    def to_theirs(self, ours: np.ndarray) -> np.ndarray:
        """Convert our array to the other format.

        If a gain or an offset applies, the result is float64, so that converting it back is exact.
        """
        if (self.gain, self.offset) != (1, 0):
            ours = (ours.astype(np.float64) - self.offset) / self.gain
        return self._arranged(ours)

    def _arranged(self, ours: np.ndarray) -> np.ndarray:
        array = ours[::-1, ::-1] if self.flipped else ours
        return np.expand_dims(array.transpose(self.axes) if self.axes else array, self.extra_axes)


Layout = Callable[[str], Variable]  # Gives the Variable for one of our paths.


def torch_axes(path: str) -> tuple[int, ...] | None:
    """The order in which PyTorch keeps the axes of one of our parameters."""
    if path.endswith("/weight"):
        return OUT_IN if re.search(r"(mapping/.*|affine|fc|out)/weight", path) else OIHW
    return CHW if path.endswith("/const") else None


def is_mapping_layer(path: str) -> bool:
    """Whether a path is in a dense layer of a mapping network, which is scaled by `MAPPING_MULTIPLIER`."""
    return path.startswith("mapping/fc")


def noisy_layer(index: int) -> tuple[int, str]:
    """The resolution of the block, and the name of the layer, that use the noise map with this index."""
    return 4 << (index + 1) // 2, "conv0" if index % 2 else "conv1"


def level(block: int) -> int:
    """The index of the block with this resolution: 0 for 4 px, 1 for 8 px, and so on."""
    return block.bit_length() - 3


def generator_shapes(architecture: Architecture) -> Shapes:
    w_dim, features = architecture.w_dim, architecture.features
    shapes = _mapping(architecture.z_dim, architecture.label_dim, w_dim, architecture.mapping_layers)
    shapes["synthesis/b4/const"] = (*architecture.grid(4), features(4))
    for block in architecture.blocks:
        convolutions = {"conv0": features(block // 2)} if block > 4 else {}
        for name, inputs in (convolutions | {"conv1": features(block)}).items():
            path = f"synthesis/b{block}/{name}"
            shapes |= _layer(path, 3, 3, inputs, features(block)) | _layer(f"{path}/affine", w_dim, inputs)
            shapes[f"{path}/noise_strength"] = ()
        path = f"synthesis/b{block}/torgb"
        shapes |= _layer(path, 1, 1, features(block), architecture.channels)
        shapes |= _layer(f"{path}/affine", w_dim, features(block))
    return shapes


def buffer_shapes(architecture: Architecture) -> Shapes:
    """The shapes of the mean w and the noise maps. A map is [H, W] here, and [1, H, W] in a checkpoint."""
    noise = {f"noise_const/{index}": shape for index, shape in enumerate(architecture.noise_shapes)}
    return {"w_avg": (architecture.w_dim,), **noise}


def discriminator_shapes(architecture: Architecture) -> Shapes:
    features, top = architecture.d_features, architecture.blocks[-1]
    shapes = _layer(f"b{top}/fromrgb", 1, 1, architecture.channels, features(top))
    for block in reversed(architecture.blocks[1:]):
        inputs, outputs = features(block), features(block // 2)
        shapes |= _layer(f"b{block}/conv0", 3, 3, inputs, inputs) | _layer(f"b{block}/conv1", 3, 3, inputs, outputs)
        if architecture.discriminator == "resnet":
            shapes[f"b{block}/skip/weight"] = (1, 1, inputs, outputs)
    last, dense = features(4), architecture.d_dense_features or features(4)
    shapes |= _layer("b4/conv", 3, 3, last + 1, last) | _layer("b4/fc", last * 4 * 4, dense)
    shapes |= _layer("b4/out", dense, dense if architecture.label_dim else 1)
    if architecture.label_dim:
        shapes |= _mapping(0, architecture.label_dim, dense, architecture.d_mapping_layers)
    return shapes


def _mapping(z_dim: int, label_dim: int, features: int, layers: int) -> Shapes:
    shapes = _layer("mapping/embed", label_dim, features) if label_dim else {}
    first_inputs = z_dim + (features if label_dim else 0)
    for layer in range(layers):
        shapes |= _layer(f"mapping/fc{layer}", features if layer else first_inputs, features)
    return shapes


def _layer(path: str, *weight: int) -> Shapes:
    return {f"{path}/weight": weight, f"{path}/bias": weight[-1:]}
