"""The photos to project, as the network would have seen them in training."""

import collections
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from stylegan import images
from stylegan.config.data import DataConfig, Fit
from stylegan.config.keys import from_flags
from stylegan.data import read_image
from stylegan.data.sources.files import image_files
from stylegan.data.sources.trees import list_folder
from stylegan.errors import InputError
from stylegan.inference.model import Model

Photo = str | os.PathLike[str] | Image.Image | ArrayLike


def read_target(model: Model, photo: Photo, fit: Fit | None = None, background: str | None = None) -> np.ndarray:
    """uint8 [H, W, C]. By default it is fitted as the training images were."""
    trained = model.data
    data = from_flags(
        DataConfig, path=".", fit=fit or trained.get("fit"), background=background or trained.get("background")
    )
    shape: dict[str, Any] = {name: getattr(model.architecture, name) for name in ("width", "height", "channels")}
    if isinstance(photo, str | os.PathLike):
        values = model.description["dataset"].get("range") if trained.get("range") else None
        return read_image(photo, fit=data.fit, background=data.background, range=values, **shape)
    image = ImageOps.exif_transpose(photo) if isinstance(photo, Image.Image) else _as_image(photo)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "photo.tiff"  # TIFF holds every mode, but no transparent colour.
        (image.convert("RGBA") if image.has_transparency_data else image).save(path)
        return read_image(path, fit=data.fit, background=data.background, **shape)


def photos_in(folder: Path, outdir: Path) -> dict[Path, Path]:
    """The images at any depth, in the order of their names, each with the folder for its results."""
    try:
        names = [Path(file.stored_name) for file in image_files(list_folder(folder))]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or folder}: {error.strerror}.") from None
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


def _as_image(values: ArrayLike) -> Image.Image:
    given = np.asarray(values)
    pixels = np.atleast_3d(given[0] if given.ndim == 4 and len(given) == 1 else given)
    if given.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[-1] not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"The image is {given.dtype} of the shape {list(given.shape)}. "
            "Give a file, a Pillow image, or uint8 [H, W, C] with 1, 3 or 4 channels."
        )
    return images.to_pillow(pixels)
