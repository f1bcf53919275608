"""The `data` section of the config."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stylegan.config.section import CommaSeparated, Section
from stylegan.config.sizes import format_size, parse_size
from stylegan.locations import expand_home

Fit = Literal["crop", "pad", "stretch"]

NO_TABLE = "none"  # As `label_table`.
READING_KEYS = (
    *("data.range", "data.class_level", "data.companions", "data.all_pages", "data.pad_to_32"),
    *("data.label_table", "data.label_columns", "data.label_separator", "data.image_column"),
    "data.clear_transparent",
)
"""Keys that say how the data is read. Where one is unset, a resumed run takes the value that it saved."""


def parse_range(value: Any) -> tuple[float, float]:
    """The values of black and white meant by `"0,4095"` or `[0, 4095]`. Raises ValueError."""
    try:
        black, white = map(float, value.strip("[]() ").split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        black = white = math.nan
    if not 0 < white - black < math.inf:
        raise ValueError(f"{value!r} is not a range. Give auto, or a low and a higher number, as in 0,4095.")
    return black, white


def format_range(black: float, white: float) -> str:
    """Format the values of black and white as a config spells them, such as `"0,4095"`."""
    return ",".join(repr(float(value)).removesuffix(".0") for value in (black, white))


class DataConfig(Section):
    """The images to train on."""

    path: str
    """A folder or a zip, tar, parquet, idx, .npz or .npy file, also in a bucket; tfds:NAME; or fashion-mnist-2k."""
    resolution: int | str | None = None
    """Image size in pixels: 256, or width by height as in 64x32. By default it follows the images."""
    max_resolution: Annotated[int, Field(ge=8, le=1024)] | None = None
    """If data.resolution is not set, the images' own size is halved until it is about this, or less."""
    channels: Literal[1, 3, 4] | None = None
    """1 for grey, 3 for RGB, 4 for RGBA. By default 4 for transparent images, 1 for grey ones, and else 3."""
    min_channels: Literal[1, 3, 4] | None = None
    """If data.channels is not set, train with at least this many. By default as many as init.source has."""
    labels: bool | None = None
    """Whether to train a class-conditional model. By default, yes if the data has labels."""
    mirror: bool = False
    """Flip half of the images left to right."""
    fit: Fit = "crop"
    """How an image of another shape is fitted."""
    background: str = "white"
    """The colour behind transparent pixels and in padding: a CSS name, or "#rrggbb" in quotes."""
    pixel_art: Literal["auto"] | bool = "auto"
    """Whether to resize without blur, and give samples hard edges and a small palette. auto looks at the images."""
    clear_transparent: bool | None = None
    """With 4 channels, whether the hidden colour of fully transparent pixels is set to black. By default yes."""
    range: str | None = None
    """The values of black and white, as in 0,4095, or auto for the least and greatest. By default detected."""
    label_table: str | None = None
    """A table with a row for each image, a pattern for several, or none. By default metadata.csv or .jsonl."""
    label_columns: Annotated[list[str], CommaSeparated, Field(min_length=1)] | None = None
    """The column that holds the label, or several that make a vector. By default the one called label or class."""
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    """What divides several labels in one cell, such as a comma or a space. By default | or a semicolon."""
    image_column: str | None = None
    """The table's column of file names, the parquet column of images, or the extension of a shard's images."""
    class_level: Annotated[int, Field(ge=1, le=64)] | None = None
    """The level of folders that are the classes, where 1 is the first that divides the images. By default detected."""
    companions: bool | None = None
    """Whether the images' masks and thumbnails are trained on too. By default no, and a doubtful case is refused."""
    all_pages: bool | None = None
    """Whether every page of a TIFF file is an image, or only the first. By default every page."""
    pad_to_32: bool | None = None
    """Whether grey 28 px arrays get a black frame of 2 px, as is usual for MNIST. By default if they lie on black."""
    tfds_split: str = "train"
    """The split of a tfds:NAME data set, such as train+test or train[:1000]."""
    tfds_dir: str | None = None
    """The folder of prepared TFDS data sets. By default TFDS_DATA_DIR, or else ~/tensorflow_datasets."""
    tfds_image_key: str | None = None
    """The TFDS feature that holds the image. By default the only image feature, or the one named image."""
    tfds_label_key: str | None = None
    """The TFDS feature that holds the label. By default the only class feature, or the one named label."""

    @field_validator("path", "tfds_dir", "label_table")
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

    @field_validator("range", mode="before")
    @classmethod
    def _one_spelling_of_range(cls, value: Any) -> str | None:
        return value if value in (None, "auto") else format_range(*parse_range(value))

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
