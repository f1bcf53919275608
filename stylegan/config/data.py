"""The `data` section of the config."""

from typing import Literal

from pydantic import field_validator

from stylegan.config.section import Section
from stylegan.config.sizes import format_size, parse_size
from stylegan.locations import expand_home

Fit = Literal["crop", "pad", "stretch"]


class DataConfig(Section):
    """The images to train on."""

    path: str
    """A folder, a zip, an .npz or .npy file, tfds:NAME, or fashion-mnist-2k."""
    resolution: int | str | None = None
    """Image size in pixels: 256, or width by height as in 64x32. By default it follows the images."""
    channels: Literal[1, 3, 4] | None = None
    """1 for grey, 3 for RGB, 4 for RGBA. By default 1 if the images are grey, and otherwise 3."""
    labels: bool | None = None
    """Whether to train a class-conditional model. By default, yes if the data has labels."""
    mirror: bool = False
    """Flip half of the images left to right."""
    fit: Fit = "crop"
    """How an image of another shape is fitted."""
    background: str = "white"
    """The colour behind transparent pixels and in padding: a CSS name, or "#rrggbb" in quotes."""
    tfds_split: str = "train"
    """The split of a tfds:NAME data set, such as train+test or train[:1000]."""
    tfds_dir: str | None = None
    """The folder of prepared TFDS data sets. By default TFDS_DATA_DIR, or else ~/tensorflow_datasets."""
    tfds_image_key: str | None = None
    """The TFDS feature that holds the image. By default the only image feature, or the one named image."""
    tfds_label_key: str | None = None
    """The TFDS feature that holds the label. By default the only class feature, or the one named label."""

    @field_validator("path", "tfds_dir")
    @classmethod
    def _expand_home(cls, path: str | None) -> str | None:
        if path is None:
            return None
        if not path.strip():
            raise ValueError("The path is empty.")
        return expand_home(path)

    @field_validator("resolution")
    @classmethod
    def _one_spelling_of_size(cls, size: int | str | None) -> int | str | None:
        return None if size is None else format_size(*parse_size(size))

    @field_validator("background")
    @classmethod
    def _known_colour(cls, colour: str) -> str:
        from PIL import ImageColor

        try:
            opaque = len(ImageColor.getrgb(colour)) == 3
        except ValueError:
            opaque = False
        if not opaque:
            raise ValueError(f'{colour!r} is not an opaque colour. Give a name such as black, or "#rrggbb".')
        return colour
