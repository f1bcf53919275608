"""Reading photos to project, or examples of a direction, as the network would have seen them in training."""

import collections
import os
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from stylegan import images
from stylegan.config.data import DataConfig, Fit
from stylegan.config.keys import from_flags
from stylegan.config.sizes import format_size
from stylegan.data import open_dataset, read_image
from stylegan.data.sources.files import image_files
from stylegan.data.sources.trees import list_folder
from stylegan.errors import InputError
from stylegan.inference.device_weights import DeviceWeights
from stylegan.locations import expand_home

Photo = str | os.PathLike[str] | Image.Image | ArrayLike
Photos = Photo | Sequence[Photo]
_MOST_EXAMPLES = 500


def read_targets(
    model: DeviceWeights, photos: Photos, fit: Fit | None = None, background: str | None = None
) -> np.ndarray:
    """Read photos at the model's size, as uint8 [N, H, W, C]. `photos` is a photo, a list, an array or a folder."""
    return np.stack([read_target(model, photo, fit, background) for photo in _listed(photos)])


def read_examples(model: DeviceWeights, examples: Photos) -> np.ndarray:
    """Read the example images for finding a direction, as uint8 [N, H, W, C] at the model's size.

    `examples` is anything that `read_targets` takes, or a zip or an .npz of images. Of a large set, only an evenly
    spaced sample is read.
    """
    if isinstance(examples, str | os.PathLike) and zipfile.is_zipfile(expand_home(examples)):
        size = model.architecture
        flags: dict[str, Any] = {key: model.data.get(key) for key in ("fit", "background")}
        flags |= {"resolution": format_size(size.width, size.height), "channels": size.channels, "labels": False}
        flags |= {"pixel_art": bool(model.pixel_art), "clear_transparent": _clears_transparent(model)}
        dataset = open_dataset(from_flags(DataConfig, path=os.fspath(examples), **flags))
        return dataset.images(_even_sample(len(dataset)))
    listed = _listed(examples)
    return read_targets(model, [listed[index] for index in _even_sample(len(listed))])


def read_target(
    model: DeviceWeights, photo: Photo, fit: Fit | None = None, background: str | None = None
) -> np.ndarray:
    """One photo as uint8 [H, W, C]. By default it is cropped or padded as the training images were."""
    trained = model.data
    data = from_flags(
        DataConfig, path=".", fit=fit or trained.get("fit"), background=background or trained.get("background")
    )
    reading: dict[str, Any] = {name: getattr(model.architecture, name) for name in ("width", "height", "channels")}
    reading |= {"pixel_art": model.pixel_art, "clear_transparent": _clears_transparent(model)}
    if isinstance(photo, str | os.PathLike):
        values = model.description["dataset"].get("range") if trained.get("range") else None
        return read_image(photo, fit=data.fit, background=data.background, range=values, **reading)
    image = ImageOps.exif_transpose(photo) if isinstance(photo, Image.Image) else _as_image(photo)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "photo.tiff"  # TIFF holds every mode, but no transparent colour.
        (image.convert("RGBA") if image.has_transparency_data else image).save(path)
        return read_image(path, fit=data.fit, background=data.background, **reading)


def photos_in(folder: Path, outdir: Path) -> dict[Path, Path]:
    """A dict from each image in `folder` and its subfolders, sorted by name, to its output folder under `outdir`."""
    names = _image_names(folder)
    if outdir.resolve().is_relative_to(folder.resolve()):
        if outdir.resolve() == folder.resolve():
            raise InputError(f"The output would be mixed with the images in {folder}. Give another --outdir.")
        names = [name for name in names if not (folder.resolve() / name).is_relative_to(outdir.resolve())]
    if not names:
        raise InputError(f"There are no images in {folder}.")
    uses = collections.Counter(name.with_suffix("") for name in names)
    return {
        folder / name: outdir / (name.with_suffix("") if uses[name.with_suffix("")] == 1 else name) for name in names
    }


def _clears_transparent(model: DeviceWeights) -> bool:
    return model.data.get("clear_transparent", False) is not False


def _image_names(folder: Path) -> list[Path]:
    try:
        return [Path(file.stored_name) for file in image_files(list_folder(folder))]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or folder}: {error.strerror}.") from None


def _listed(photos: Any) -> list[Photo]:
    if isinstance(photos, str | os.PathLike) and (folder := Path(expand_home(photos))).is_dir():
        if not (names := _image_names(folder)):
            raise InputError(f"There are no images in {folder}.")
        return [folder / name for name in names]
    if not (isinstance(photos, list | tuple) or getattr(photos, "ndim", None) == 4):
        return [photos]
    if not len(photos):
        raise InputError("There are no images. Give at least one.")
    return list(photos)


def _even_sample(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_EXAMPLES)).round().astype(int)


def _as_image(values: ArrayLike) -> Image.Image:
    given = np.asarray(values)
    pixels = np.atleast_3d(given[0] if given.ndim == 4 and len(given) == 1 else given)
    if given.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[-1] not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"The image is {given.dtype} of the shape {list(given.shape)}. "
            "Give a file, a Pillow image, or uint8 [H, W, C] with 1, 3 or 4 channels."
        )
    return images.to_pillow(pixels)
