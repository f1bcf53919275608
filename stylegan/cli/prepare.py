"""`stylegan prepare`: convert images to the data set zip that NVIDIA's trainers read."""

from pathlib import Path
from typing import Literal

from stylegan.errors import InputError
from stylegan.locations import expand_home


def prepare(
    source: str,
    dest: str,
    resolution: str | None = None,
    fit: Literal["crop", "pad", "stretch"] = "crop",
    channels: Literal[1, 3, 4] | None = None,
    no_labels: bool = False,
    background: str = "white",
    overwrite: bool = False,
    width: int | None = None,
    height: int | None = None,
    transform: Literal["center-crop"] | None = None,
    tfds_split: str = "train",
    tfds_dir: str | None = None,
    tfds_image_key: str | None = None,
    tfds_label_key: str | None = None,
    max_images: int | None = None,
    range: str | None = None,
    label_table: str | None = None,
    label_columns: str | None = None,
    label_separator: str | None = None,
    image_column: str | None = None,
    class_level: int | None = None,
) -> None:
    """Convert images to a data set zip in NVIDIA's format. Training does not need this step.

    Args:
        source: A folder or a zip, tar, parquet, .npz or .npy file, also in a bucket; tfds:NAME; or fashion-mnist-2k.
        dest: The zip to write.
        resolution: Image size in pixels: 256, or width by height as in 64x32. By default it follows the images.
        fit: How an image of another shape is fitted.
        channels: 1 for grey, 3 for RGB, 4 for RGBA. By default 1 if the images are grey, and otherwise 3.
        no_labels: Leave out the labels, if the source has any.
        background: The colour behind transparent pixels and in padding: a CSS name, or "#rrggbb" in quotes.
        overwrite: Replace the zip if it exists.
        width: With --height, NVIDIA's spelling of --resolution.
        height: With --width, NVIDIA's spelling of --resolution.
        transform: NVIDIA's spelling of --fit crop.
        tfds_split: The split of a tfds:NAME data set.
        tfds_dir: The folder of prepared TFDS data sets.
        tfds_image_key: The TFDS feature that holds the image.
        tfds_label_key: The TFDS feature that holds the label.
        max_images: Write only this many: the first ones, with each class in its proportion.
        range: The values of black and white, as in 0,4095, or auto for the least and greatest.
        label_table: A CSV, TSV or JSON Lines file with a row for each image.
        label_columns: The column that holds the label, or several that make a vector, as in a,b.
        label_separator: What divides several labels in one cell.
        image_column: The table's column of file names, the parquet column of images, or a shard's extension.
        class_level: The level of folders that are the classes, where 1 is the first that divides the images.
    """
    from stylegan.cli.sampling import check_positive
    from stylegan.config.data import DataConfig
    from stylegan.config.keys import from_flags

    if width is not None or height is not None:
        if width is None or height is None or resolution is not None:
            raise InputError("Give the size either as --resolution, or as both --width and --height.")
        resolution = f"{width}x{height}"
    if transform and fit != "crop":
        raise InputError(f"--transform {transform} means --fit crop, but --fit {fit} was given too. Keep one.")
    check_positive(max_images=max_images)
    config = from_flags(
        DataConfig,
        path_flag="source",
        path=source,
        resolution=resolution,
        fit=fit,
        channels=channels,
        labels=False if no_labels else None,
        background=background,
        tfds_split=tfds_split,
        tfds_dir=tfds_dir,
        tfds_image_key=tfds_image_key,
        tfds_label_key=tfds_label_key,
        range=range,
        label_table=label_table,
        label_columns=label_columns,
        label_separator=label_separator,
        image_column=image_column,
        class_level=class_level,
    )

    from stylegan.data.phrases import counted
    from stylegan.data.preparing import write_zip

    count = write_zip(config, Path(expand_home(dest)), overwrite=overwrite, max_images=max_images)
    print(f"Wrote {counted(count, 'image')} to {dest}")
