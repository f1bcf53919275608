"""Converting another trainer's arrays to a checkpoint's entries. The architecture is inferred from their shapes."""

import contextlib
import dataclasses
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from stylegan.config.sizes import is_valid_size
from stylegan.interop.layout import Layout, Shape, Shapes, buffer_shapes, discriminator_shapes, generator_shapes
from stylegan.networks.architecture import Architecture

Widths = tuple[int, int]  # channel_base and channel_max
_USUAL_WIDTHS = (32768, 512), (16384, 512)
_MOST_LATENT, _MOST_CLASSES = 16_384, 1_000_000


class Unsupported(Exception):
    """A network that this package cannot reproduce. The message completes a sentence that begins "The generator"."""


@dataclasses.dataclass(frozen=True)
class Pending:
    """A float32 array that is converted from another format lazily, when `load` is called."""

    size: int
    load: Callable[[], np.ndarray]

    @property
    def nbytes(self) -> int:
        return 4 * self.size


@dataclasses.dataclass(frozen=True)
class Weights:
    """One network's arrays from another trainer's file, with the layout that maps our paths to their names."""

    arrays: Mapping[str, np.ndarray]  # by their names
    layout: Layout

    def has(self, path: str) -> bool:
        return self.layout(path).name in self.arrays

    def shape(self, path: str) -> Shape:
        """The shape of the array at one of our paths, with its axes in our order."""
        variable = self.layout(path)
        if variable.name not in self.arrays:
            raise Unsupported(f"has no {variable.name}")
        return variable.rearranged(self.arrays[variable.name]).shape

    def depth(self) -> int:
        """The number of layers in the mapping network."""
        return next(layer for layer in itertools.count() if not self.has(f"mapping/fc{layer}/weight"))

    def converted(self, shapes: Shapes) -> dict[str, Pending]:
        """The arrays in our layout, keyed by our paths. Raises Unsupported unless they match `shapes` exactly."""
        variables = {path: self.layout(path) for path in shapes}
        for path, variable in variables.items():
            if variable.name not in self.arrays:
                raise Unsupported(f"has no {variable.name}")
            found, expected = self.arrays[variable.name].shape, variable.shape(shapes[path])
            if found != expected:
                raise Unsupported(f"has {variable.name} of shape {found}, where only {expected} is supported")
        if others := self.arrays.keys() - {variable.name for variable in variables.values()}:
            raise Unsupported(f"has {min(others)}, which is not supported")
        arrays = {path: self.arrays[variable.name] for path, variable in variables.items()}
        return {
            path: Pending(array.size, functools.partial(variables[path].to_ours, array))
            for path, array in arrays.items()
        }


class Import:
    """Builds checkpoint entries from another trainer's file, beginning with its averaged generator.

    Args:
        averaged: The weights of the averaged (EMA) generator.
        conv_clamp: The limit on the generator's activations, if it has one.
        half_precision: Whether the generator was trained in float16.
        widths: The channel_base and channel_max that the file states. Several pairs can give the same shapes.
        missing: `missing(path, shape, parameters)` makes a noise map or a mean w that the file lacks.
    """

    def __init__(
        self,
        averaged: Weights,
        *,
        conv_clamp: float | None = None,
        half_precision: bool = False,
        widths: Iterable[Widths] = (),
        missing: Callable[[str, Shape, dict[str, Pending]], np.ndarray] | None = None,
    ) -> None:
        self.architecture = architecture = _architecture_of(averaged, conv_clamp, widths)
        parameters, buffers = generator_shapes(architecture), buffer_shapes(architecture)
        stored = {path: shape for path, shape in buffers.items() if averaged.has(path) or not missing}
        arrays = averaged.converted(parameters | stored)
        if missing:
            arrays |= {
                path: Pending(int(np.prod(shape)), functools.partial(missing, path, shape, dict(arrays)))
                for path, shape in buffers.items()
                if path not in stored
            }
        shape = {name: getattr(architecture, name) for name in ("width", "height", "channels", "label_dim")}
        self.entries: dict[str, Any] = {
            "meta": {},
            "config": {"train": {"precision": "float16" if half_precision else "float32"}},
            "architecture": dataclasses.asdict(architecture),
            "dataset": shape | {"class_names": [str(number) for number in range(architecture.label_dim)]},
            "params_ema_G": nested({path: arrays[path] for path in parameters}),
            "w_avg": arrays["w_avg"],
            "noise_const": [_with_batch_axis(arrays[path]) for path in buffers if path != "w_avg"],
        }

    def add_generator(self, live: Weights) -> None:
        """Add the training (non-EMA) generator's weights. It uses the EMA generator's noise maps and mean w."""
        buffers = {live.layout(path).name for path in buffer_shapes(self.architecture)}
        parameters = Weights({name: array for name, array in live.arrays.items() if name not in buffers}, live.layout)
        self.entries["state_G"] = {"params": nested(parameters.converted(generator_shapes(self.architecture)))}

    def add_discriminator(self, weights: Weights) -> None:
        architecture = _with_discriminator(self.architecture, weights)
        self.entries["state_D"] = {"params": nested(weights.converted(discriminator_shapes(architecture)))}
        self.architecture, self.entries["architecture"] = architecture, dataclasses.asdict(architecture)

    @contextlib.contextmanager
    def leaving_out(self, what: str) -> Iterator[None]:
        """Skip an optional part, such as the discriminator, if the `with` block raises Unsupported.

        The reason is recorded in `meta["left_out"]`. The import goes on, since the averaged generator still works.
        """
        try:
            yield
        except Unsupported as error:
            earlier = self.entries["meta"].get("left_out", "")
            self.entries["meta"]["left_out"] = f"{earlier} The {what} is left out, because it {error}.".lstrip()


def check_settings(found: Mapping[str, Any], supported: Mapping[str, Any], where: str = "") -> None:
    """Raise Unsupported if a setting in `found` differs from its value in `supported`. An absent one passes."""
    for name, expected in supported.items():
        value = found.get(name, expected)
        if (list(value) if isinstance(value, tuple) else value) != expected:
            raise Unsupported(f"has {name}={reprlib.repr(value)}{where}, where only {expected!r} is supported")


def nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        functools.reduce(lambda parent, key: parent.setdefault(key, {}), parents, tree)[name] = array
    return tree


def _with_batch_axis(array: Pending) -> Pending:
    return Pending(array.size, lambda: array.load()[None])


def _architecture_of(generator: Weights, conv_clamp: float | None, widths: Iterable[Widths]) -> Architecture:
    features = {4: generator.shape("synthesis/b4/conv1/weight")[-1]}
    while generator.has(path := f"synthesis/b{2 * max(features)}/conv1/weight"):
        features[2 * max(features)] = generator.shape(path)[-1]
    side, channels = max(features), generator.shape("synthesis/b4/torgb/weight")[-1]
    label_dim, embedded = generator.shape("mapping/embed/weight") if generator.has("mapping/embed/weight") else (0, 0)
    z_dim = generator.shape("mapping/fc0/weight")[0] - embedded
    w_dim = generator.shape("synthesis/b4/conv1/affine/weight")[0]
    if not is_valid_size(side, side):
        raise Unsupported(f"makes images of {side} px, where only 8 to 1024 px is supported")
    if channels not in (1, 3, 4):
        raise Unsupported(f"makes images with {channels} channels, where only 1, 3 or 4 are supported")
    if z_dim <= 0:
        raise Unsupported("takes no latent (z_dim=0)")
    if min(w_dim, *features.values()) == 0:
        raise Unsupported("has a layer with no features")
    if max(z_dim, w_dim) > _MOST_LATENT or label_dim > _MOST_CLASSES:
        raise Unsupported(f"has latents of over {_MOST_LATENT:,} numbers, or over {_MOST_CLASSES:,} classes")
    clamp = None if conv_clamp is None else float(conv_clamp)
    if clamp is not None and not clamp > 0:
        raise Unsupported(f"has conv_clamp={clamp}, where only a positive number is supported")
    base, most = _widths(features, (*widths, *_USUAL_WIDTHS))
    return Architecture(side, side, channels, label_dim, z_dim, w_dim, generator.depth(), base, most, clamp, "resnet")


def _with_discriminator(architecture: Architecture, weights: Weights) -> Architecture:
    features = {block: weights.shape(f"b{block}/conv0/weight")[-1] for block in architecture.blocks[1:]}
    features[4], dense = (weights.shape(f"b4/{layer}/weight")[-1] for layer in ("conv", "fc"))
    own = architecture.channel_base, architecture.channel_max
    base, most = _widths(features, (own, *_USUAL_WIDTHS))
    return dataclasses.replace(
        architecture,
        discriminator="resnet" if weights.has("b8/skip/weight") else "orig",
        d_channel_base=None if base == own[0] else base,
        d_channel_max=None if most == own[1] else most,
        d_dense_features=None if dense == features[4] else dense,
        d_mapping_layers=weights.depth() if architecture.label_dim else architecture.d_mapping_layers,
    )


def _widths(features: dict[int, int], likely: Iterable[Widths]) -> Widths:
    """Infer channel_base and channel_max from `features`, the number of channels at each resolution.

    Returns the first pair in `likely` that gives those numbers, or else the smallest pair that could.
    """
    for base, most in likely:
        if all(count == min(base // block, most) for block, count in features.items()):
            return int(base), int(most)
    return max(block * count for block, count in features.items()), features[4]
