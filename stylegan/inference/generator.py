"""The Python interface of a trained generator: `stylegan.load`, and the object that it returns."""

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
from stylegan.inference import arguments, directions, projection, tuning
from stylegan.inference.arguments import Label, NoiseMode
from stylegan.inference.device_weights import DeviceWeights, slices
from stylegan.inference.perceptual import DEFAULT_FEATURES, Features, load_perception
from stylegan.inference.pictures import Pictures
from stylegan.inference.projection import Space
from stylegan.inference.sampler import apply_mapping, apply_synthesis
from stylegan.inference.steps import OnProgress
from stylegan.inference.style_files import read_direction
from stylegan.inference.targets import Photos, read_targets
from stylegan.interop import read_network, safetensors_export
from stylegan.interop.exporting import export_entries

Direction = int | str | os.PathLike[str] | ArrayLike


def load(network: str | os.PathLike[str], *, precision: Precision = "auto") -> "TrainedGenerator":
    """Load a trained generator, with its moving-average (EMA) weights. The file's other weights are not read.

    Args:
        network: A run folder, a checkpoint, an export, a .pkl or .pt, a URL, or `demo`.
        precision: The precision to run in, which need not be the one that the network was trained in. `auto` chooses
            the training precision, or float32 on a CPU.
    """
    if not isinstance(network, str | os.PathLike):
        raise InputError(f"The network is a {type(network).__name__}. Give a path, a URL, or demo.")
    if precision not in get_args(Precision):
        raise InputError(f"{precision!r} is not a precision. Use one of {', '.join(get_args(Precision))}.")
    wanted = [*safetensors_export.PUBLISHED, "config/data", "meta/platform"]
    return _from_entries(read_network(network, only=wanted), precision)


def _from_entries(entries: dict[str, Any], precision: Precision) -> "TrainedGenerator":
    return TrainedGenerator(DeviceWeights(entries, precision))


class TrainedGenerator:
    """A trained generator, as `stylegan.load` returns it.

    A seed gives a latent z, the mapping network turns z into the styles w, and the synthesis network turns w into an
    image. `apply`, `apply_map` and `apply_w` are pure JAX functions. The other methods return NumPy arrays.
    """

    def __init__(self, model: DeviceWeights) -> None:
        self._model = model
        self._params: dict[str, Any] | None = None  # the tree that the caller holds, and may edit
        self._adopted: list[Any] = []  # that tree's leaves when `_model` was last in sync with it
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
        """Generate an image for each seed, as uint8 [N, H, W, C]. A notebook displays the array as pictures.

        Args:
            seeds: Whole numbers from 0 to 2³² − 1.
            trunc: Truncation ψ. Below 1, images are more typical and less varied.
            trunc_cutoff: Truncate only this many styles, starting from the coarsest. By default all.
            label: A class's name or number, or a vector [label_dim], for all the images; or a list with one per image.
                A list of N integers is read as N classes. By default, consecutive seeds cycle through the classes, or
                through a stored sample of the training set's label vectors.
            class_mean: Truncate toward the mean w of the image's own class, and not that of all classes.
            noise_mode: `const` for the stored noise maps, `random` for noise drawn from each seed, or `none`.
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
        """Yield the images that `images` would return, in batches. A bad argument raises before any is made."""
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
        styles = model.as_styles(w)
        if trunc != 1:
            centre = model.centres(labels, class_mean)
            styles[:, :trunc_cutoff] = (centre + trunc * (w - centre))[:, None]
        return styles

    def synthesise(self, w: ArrayLike, *, noise_mode: NoiseMode = "const") -> np.ndarray:
        """Styles [N, num_styles, w_dim] to uint8 images [N, H, W, C]. With random noise, image i uses seed i."""
        w = self._checked_w(w)
        arguments.check_noise_mode(noise_mode)
        return np.concatenate(list(model_of(self).synthesise(w, noise_mode))).view(Pictures)

    def directions(self, k: int) -> np.ndarray:
        """The k directions along which w varies most, as unit vectors [k, w_dim] (Härkönen et al. 2020, GANSpace)."""
        return model_of(self).directions[: arguments.checked_whole("k", k, 1, self.w_dim)].copy()

    def edit(
        self, w: ArrayLike, direction: Direction, amount: ArrayLike, *, styles: Iterable[int] | None = None
    ) -> np.ndarray:
        """Move the styles `w` along a direction, and return the new styles [N, num_styles, w_dim].

        Args:
            w: The styles to start from.
            direction: The number of a principal direction; a vector [w_dim]; a row for each style, [num_styles, w_dim];
                or a file of either, such as `stylegan directions` writes.
            amount: How far to move, in standard deviations of w along the direction. Give a list for one amount per
                row of the result.
            styles: The styles to move, as in `range(4)`. By default all.
        """
        model, w, amounts = model_of(self), self._checked_w(w), arguments.checked_numbers("The amount", amount)
        if amounts.ndim > 1 or not amounts.size or len({1, amounts.size, len(w)}) > 2:
            raise InputError(f"There are {amounts.size} amounts for {len(w)} rows of w. Give one, or one for each row.")
        if isinstance(direction, str | os.PathLike):
            direction = read_direction(direction, self.num_styles, self.w_dim)
        elif not np.iterable(direction):
            direction = model.directions[arguments.checked_whole("The direction", direction, 0, self.w_dim - 1)]
        rows = arguments.checked_direction(direction, self.num_styles, self.w_dim)
        variance = np.sum(rows @ model.covariance * rows) / np.sum(rows**2)
        deviation = np.sqrt(max(variance, 0), dtype=np.float32)
        return w + amounts.reshape(-1, 1, 1) * deviation * rows * arguments.style_mask(styles, self.num_styles)

    def find_direction(
        self,
        positive: Photos | int,
        negative: Photos | int,
        *,
        features: Features | None = DEFAULT_FEATURES,
        weights: str | os.PathLike[str] | None = None,
        on_progress: OnProgress | None = None,
    ) -> np.ndarray:
        """The unit vector [w_dim] along which images become less like `negative` and more like `positive`.

        Each of the two is either a class's name or number, or example images: a zip, or anything that `project` takes.
        """
        return directions.find(model_of(self), positive, negative, features, weights, on_progress)

    def project(
        self,
        image: Photos,
        *,
        features: Features | None = DEFAULT_FEATURES,
        num_steps: int = projection.DEFAULT_STEPS,
        space: Space = "w+",
        label: Label | None = None,
        weights: str | os.PathLike[str] | None = None,
        fit: Fit | None = None,
        background: str | None = None,
        seed: int = 0,
        on_progress: OnProgress | None = None,
    ) -> np.ndarray:
        """Find the styles [N, num_styles, w_dim] whose images best match some photos.

        `image` is a file, a Pillow image or uint8 pixels, of any size; a list or an array of those; or a folder.
        `on_progress` is called with the fraction that is done, and may raise to cancel. The other arguments are the
        flags of `stylegan project`.
        """
        model = model_of(self)
        search = projection.Search(model, space, num_steps, label, seed)
        return search.run(read_targets(model, image, fit, background), load_perception(features, weights), on_progress)

    def tune(
        self,
        image: Photos,
        w: ArrayLike,
        *,
        features: Features | None = DEFAULT_FEATURES,
        num_steps: int = tuning.DEFAULT_STEPS,
        weights: str | os.PathLike[str] | None = None,
        fit: Fit | None = None,
        background: str | None = None,
        seed: int = 0,
        on_progress: OnProgress | None = None,
    ) -> "TrainedGenerator":
        """Return a copy of this generator, fine-tuned to reproduce the photos in `image` from the styles `w`.

        `w` is what `project` found for those photos. The other arguments are those of `project`.
        """
        model, w = model_of(self), self._checked_w(w)
        steps = arguments.checked_whole("The number of steps", num_steps, 1, projection.MOST_STEPS)
        seed, photos = arguments.checked_whole("The seed", seed, 0), read_targets(model, image, fit, background)
        if len(photos) != len(w):
            raise InputError(f"There are {len(photos)} photo(s) for {len(w)} row(s) of w. Give a row for each photo.")
        perception = load_perception(features, weights)
        return TrainedGenerator(tuning.tune(model, photos, w, perception, steps, seed, on_progress))

    @property
    def params(self) -> dict[str, Any]:
        """The generator's weights: a tree of `params_ema_G`, `w_avg` and the noise maps `noise_const`.

        If you edit the tree, the generator uses the edited weights from then on.
        """
        if self._params is None:
            self._adopted, structure = jax.tree.flatten(self._model.params)
            self._params = jax.tree.unflatten(structure, self._adopted)
        return self._params

    @params.setter
    def params(self, params: dict[str, Any]) -> None:
        self._params = params

    def with_params(self, params: Mapping[str, Any]) -> "TrainedGenerator":
        """Return a new generator with the weights `params`, a tree like `self.params`. `self` is unchanged."""
        return TrainedGenerator(self._model.with_params(arguments.checked_params(params, self._model.params)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Save the generator as a safetensors export, which every command accepts as a network.

        An existing file is overwritten only if it is an earlier export.
        """
        return export_entries(model_of(self).entries(), "safetensors", path)

    def apply(self, params: dict[str, Any], z: Any, labels: Any = None, *, trunc: Any = 1) -> Array:
        """Generate float32 images [N, H, W, C], nominally within [-1, 1], as a pure JAX function.

        `z` is latents [N, z_dim], and `labels` is label vectors [N, label_dim].
        """
        return self.apply_w(params, self.apply_map(params, z, labels, trunc=trunc))

    def apply_map(self, params: dict[str, Any], z: Any, labels: Any = None, *, trunc: Any = 1) -> Array:
        """Latents [N, z_dim] and label vectors [N, label_dim] to styles [N, num_styles, w_dim], differentiably."""
        z = jnp.asarray(z, jnp.float32)
        arguments.check_shape("z", z.shape, [self.z_dim])
        vectors = jnp.zeros((len(z), 0)) if labels is None else labels
        if np.shape(vectors) != (len(z), self.label_dim):
            needed = f"vectors of the shape [{len(z)}, {self.label_dim}]" if self.label_dim else "None"
            raise InputError(f"For this generator and this z, labels must be {needed}.")
        return apply_mapping(self._model.sampler.network, params, z, jnp.asarray(vectors, jnp.float32), trunc)

    def apply_w(self, params: dict[str, Any], w: Any) -> Array:
        """Styles [N, num_styles, w_dim] to float32 images [N, H, W, C], nominally within [-1, 1], differentiably."""
        w = jnp.asarray(w, jnp.float32)
        arguments.check_shape("w", w.shape, [self.num_styles, self.w_dim])
        return apply_synthesis(self._model.sampler.transformable_network, params, w)

    def _labels(self, label: Label | None, count: int) -> np.ndarray:
        return self._model.labels(label, count)

    def _checked_w(self, w: ArrayLike) -> np.ndarray:
        return arguments.checked_w(w, self.num_styles, self.w_dim)


def model_of(generator: TrainedGenerator) -> DeviceWeights:
    """The generator's DeviceWeights, rebuilt first if the user has edited `generator.params`.

    JAX arrays are immutable, so an edit shows as a new leaf. NumPy leaves can change in place, and are always re-read.
    """
    if generator._params is not None:
        leaves, adopted = jax.tree.leaves(generator._params), generator._adopted
        is_same = len(leaves) == len(adopted) and all(map(operator.is_, leaves, adopted))
        if not is_same or any(isinstance(leaf, np.ndarray) for leaf in leaves):
            generator._model, generator._adopted = generator.with_params(generator._params)._model, leaves
    return generator._model
