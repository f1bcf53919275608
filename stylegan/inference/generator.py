"""The moving average of a trained generator, ready to make images."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from stylegan.config.data import Fit
from stylegan.config.schema import Precision
from stylegan.errors import InputError
from stylegan.inference import arguments, projection
from stylegan.inference.arguments import Label, NoiseMode
from stylegan.inference.model import Model, slices
from stylegan.inference.pictures import Pictures
from stylegan.inference.projection import Features, Space
from stylegan.inference.sampler import apply_mapping, apply_synthesis
from stylegan.inference.targets import Photo, read_target
from stylegan.interop import read_network, safetensors_export
from stylegan.interop.exporting import export_entries


def load(network: str | os.PathLike[str], *, precision: Precision = "auto") -> "TrainedGenerator":
    """Read the averaged generator, and nothing else.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        precision: Any works, whichever the network was trained in. auto is that one, but float32 on a CPU.
    """
    if not isinstance(network, str | os.PathLike):
        raise InputError(f"The network is a {type(network).__name__}. Give a path, a URL, or demo.")
    if precision not in get_args(Precision):
        raise InputError(f"{precision!r} is not a precision. Use one of {', '.join(get_args(Precision))}.")
    wanted = [*safetensors_export.PUBLISHED, "config/data", "meta/platform"]
    return _from_entries(read_network(network, only=wanted), precision)


def _from_entries(entries: dict[str, Any], precision: Precision) -> "TrainedGenerator":
    return TrainedGenerator(Model(entries, precision))


class TrainedGenerator:
    """What `stylegan.load` returns. The way is seed → z [z_dim] → w [num_styles, w_dim] → image [H, W, C].

    `apply` and `apply_w` are pure JAX functions. The other methods run on all devices, and return NumPy arrays.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._params: dict[str, Any] | None = None  # the tree that the caller holds, and may edit
        self._adopted: list[Any] = []  # its leaves when the model last agreed with it
        architecture = model.architecture
        self.z_dim, self.w_dim, self.num_styles = architecture.z_dim, architecture.w_dim, architecture.num_styles
        self.label_dim, self.class_names = architecture.label_dim, model.class_names
        self.vector_names = model.vector_names
        self.image_shape = architecture.height, architecture.width, architecture.channels
        self.step: int | None = model.description.get("step")

    def __repr__(self) -> str:
        fields = "image_shape", "z_dim", "w_dim", "num_styles", "label_dim"
        return f"TrainedGenerator({', '.join(f'{name}={getattr(self, name)}' for name in fields)})"

    def __reduce__(self) -> tuple[Any, ...]:
        model = model_of(self)
        return _from_entries, (model.entries(), model.precision)

    def images(
        self,
        seeds: Iterable[int],
        *,
        trunc: float = 1,
        trunc_cutoff: int | None = None,
        label: Label | None = None,
        class_mean: bool = False,
        noise_mode: NoiseMode = "const",
    ) -> np.ndarray:
        """An image for each seed, as uint8 [N, H, W, C], which a notebook shows.

        Args:
            seeds: Whole numbers from 0 to 2³² − 1.
            trunc: Truncation ψ. Below 1, images are more typical and less varied.
            trunc_cutoff: Truncate only so many styles, from the coarsest. By default all.
            label: A class's name or number, or a vector [label_dim]; or either for each image. A list of N integers
                is a class for each. By default, the seeds take the classes or the real label vectors in turn.
            class_mean: Truncate toward the mean w of the image's own class, and not that of all classes.
            noise_mode: The stored noise, noise drawn from each seed, or none.
        """
        batches = self.batches(
            seeds, trunc=trunc, trunc_cutoff=trunc_cutoff, label=label, class_mean=class_mean, noise_mode=noise_mode
        )
        return np.concatenate(list(batches)).view(Pictures)

    def batches(
        self,
        seeds: Iterable[int],
        *,
        trunc: float = 1,
        trunc_cutoff: int | None = None,
        label: Label | None = None,
        class_mean: bool = False,
        noise_mode: NoiseMode = "const",
    ) -> Iterator[np.ndarray]:
        """The same as `images`, a few at a time. The arguments are checked at once."""
        numbers, trunc = arguments.checked_seeds(seeds), arguments.checked_truncation(trunc)
        labels = None if label is None else self._labels(label, len(numbers))
        arguments.check_cutoff(trunc_cutoff)
        arguments.check_noise_mode(noise_mode)
        model = model_of(self)

        def make() -> Iterator[np.ndarray]:
            for rows in slices(len(numbers), model.sampler.mapping_batch):
                chosen = None if labels is None else labels[rows]
                w = self.w(numbers[rows], trunc=trunc, trunc_cutoff=trunc_cutoff, label=chosen, class_mean=class_mean)
                yield from (batch.view(Pictures) for batch in model.synthesise(w, noise_mode, numbers[rows]))

        return make()

    def z(self, seeds: Iterable[int]) -> np.ndarray:
        """Each seed's latent, as float32 [N, z_dim]."""
        numbers = arguments.checked_seeds(seeds)
        return np.array([np.random.RandomState(seed).randn(self.z_dim) for seed in numbers], np.float32)

    def w(
        self,
        seeds: Iterable[int],
        *,
        trunc: float = 1,
        trunc_cutoff: int | None = None,
        label: Label | None = None,
        class_mean: bool = False,
    ) -> np.ndarray:
        """Each seed's styles, as float32 [N, num_styles, w_dim]. The arguments are those of `images`."""
        numbers = arguments.checked_seeds(seeds)
        if label is None and self.label_dim:
            label = self._model.default_labels(numbers)
        return self.map(self.z(numbers), trunc=trunc, trunc_cutoff=trunc_cutoff, label=label, class_mean=class_mean)

    def map(
        self,
        z: ArrayLike,
        *,
        trunc: float = 1,
        trunc_cutoff: int | None = None,
        label: Label | None = None,
        class_mean: bool = False,
    ) -> np.ndarray:
        """Latents [N, z_dim] to styles [N, num_styles, w_dim]. A conditional generator needs `label`."""
        z, trunc = arguments.checked_numbers("z", z), arguments.checked_truncation(trunc)
        arguments.check_shape("z", z.shape, [self.z_dim])
        arguments.check_cutoff(trunc_cutoff)
        model, labels = model_of(self), self._labels(label, len(z))
        w = model.map(z, labels)
        styles = w[:, None].repeat(self.num_styles, axis=1)
        if trunc != 1:
            centre = model.centres(labels, class_mean)
            styles[:, :trunc_cutoff] = (centre + trunc * (w - centre))[:, None]
        return styles

    def synthesise(self, w: ArrayLike, *, noise_mode: NoiseMode = "const") -> np.ndarray:
        """Styles [N, num_styles, w_dim] to uint8 [N, H, W, C]. Row i takes its random noise from seed i."""
        w = self._checked_w(w)
        arguments.check_noise_mode(noise_mode)
        return np.concatenate(list(model_of(self).synthesise(w, noise_mode))).view(Pictures)

    def directions(self, k: int) -> np.ndarray:
        """The k directions along which w varies most, as unit vectors [k, w_dim] (Härkönen et al. 2020, GANSpace)."""
        return model_of(self).directions[: arguments.checked_whole("k", k, 1, self.w_dim)].copy()

    def edit(
        self, w: ArrayLike, direction: int | ArrayLike, amount: ArrayLike, *, styles: Iterable[int] | None = None
    ) -> np.ndarray:
        """Styles [N, num_styles, w_dim], moved along a direction.

        Args:
            w: The styles to start from.
            direction: The number of a principal direction, or any vector [w_dim].
            amount: How far, in standard deviations of w along it. Several amounts give a row each.
            styles: The styles to move, as in `range(4)`. By default all.
        """
        model, w, amounts = model_of(self), self._checked_w(w), arguments.checked_numbers("The amount", amount)
        if amounts.ndim > 1 or not amounts.size or len({1, amounts.size, len(w)}) > 2:
            raise InputError(f"There are {amounts.size} amounts for {len(w)} rows of w. Give one, or one for each row.")
        if np.ndim(direction) == 0:
            direction = model.directions[arguments.checked_whole("The direction", direction, 0, self.w_dim - 1)]
        unit = arguments.checked_direction(direction, self.w_dim)
        deviation = np.sqrt(max(unit @ model.covariance @ unit, 0), dtype=np.float32)
        return w + amounts.reshape(-1, 1, 1) * deviation * unit * arguments.style_mask(styles, self.num_styles)

    def project(
        self,
        image: Photo,
        *,
        features: Features | None = "dinov2-small",
        num_steps: int = 1000,
        space: Space = "w",
        label: Label | None = None,
        weights: str | os.PathLike[str] | None = None,
        fit: Fit | None = None,
        background: str | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """The styles [1, num_styles, w_dim] that reproduce a file, a Pillow image or uint8 pixels, of any size.

        The other arguments are the flags of `stylegan project`.
        """
        model = model_of(self)
        search = projection.Search(features, weights, space, num_steps, seed)
        target = read_target(model, image, fit, background)
        return search.run(model, target, projection.choose_start(model, target, label))

    @property
    def params(self) -> dict[str, Any]:
        """The weights `params_ema_G`, `w_avg` and the noise maps `noise_const`. Every method follows an edit of it."""
        if self._params is None:
            self._adopted, structure = jax.tree.flatten(self._model.params)
            self._params = jax.tree.unflatten(structure, self._adopted)
        return self._params

    @params.setter
    def params(self, params: dict[str, Any]) -> None:
        self._params = params

    def with_params(self, params: Mapping[str, Any]) -> "TrainedGenerator":
        """A generator with other weights, in a tree like `params`. This one stays as it is."""
        return TrainedGenerator(self._model.with_params(arguments.checked_params(params, self._model.params)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a safetensors export, which every command takes as a network. Only an earlier export is replaced."""
        return export_entries(model_of(self).entries(), "safetensors", path)

    def apply(self, params: dict[str, Any], z: Any, labels: Any = None, *, trunc: Any = 1) -> Array:
        """Latents [N, z_dim] and label vectors [N, label_dim] to float32 [N, H, W, C], nominally within [-1, 1]."""
        z = jnp.asarray(z, jnp.float32)
        arguments.check_shape("z", z.shape, [self.z_dim])
        vectors = jnp.zeros((len(z), 0)) if labels is None else labels
        if np.shape(vectors) != (len(z), self.label_dim):
            needed = f"vectors of the shape [{len(z)}, {self.label_dim}]" if self.label_dim else "None"
            raise InputError(f"For this generator and this z, labels must be {needed}.")
        w = apply_mapping(self._model.sampler.network, params, z, jnp.asarray(vectors, jnp.float32), trunc)
        return self.apply_w(params, w)

    def apply_w(self, params: dict[str, Any], w: Any) -> Array:
        """Styles [N, num_styles, w_dim] to float32 [N, H, W, C], nominally within [-1, 1]."""
        w = jnp.asarray(w, jnp.float32)
        arguments.check_shape("w", w.shape, [self.num_styles, self.w_dim])
        return apply_synthesis(self._model.sampler.transformable_network, params, w)

    def _labels(self, label: Label | None, count: int) -> np.ndarray:
        return self._model.labels(label, count)

    def _checked_w(self, w: ArrayLike) -> np.ndarray:
        return arguments.checked_w(w, self.num_styles, self.w_dim)


def model_of(generator: TrainedGenerator) -> Model:
    """Its weights as they are now. A JAX array cannot change, so an edit shows as a new leaf in `params`."""
    if generator._params is not None:
        leaves, adopted = jax.tree.leaves(generator._params), generator._adopted
        is_same = len(leaves) == len(adopted) and all(map(operator.is_, leaves, adopted))
        if not is_same or any(isinstance(leaf, np.ndarray) for leaf in leaves):
            generator._model, generator._adopted = generator.with_params(generator._params)._model, leaves
    return generator._model
