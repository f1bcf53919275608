"""`stylegan prepare`: convert images to the data set zip that NVIDIA's trainers read."""

from pathlib import Path
from typing import Any, Literal

from stylegan.cli.data_flags import data_config, with_data_flags
from stylegan.errors import InputError
from stylegan.locations import expand_home


@with_data_flags()
def prepare(
    source: str,
    dest: str,
    overwrite: bool = False,
    max_images: int | None = None,
    no_labels: bool = False,
    width: int | None = None,
    height: int | None = None,
    transform: Literal["center-crop"] | None = None,
    **data: Any,
) -> None:
    """Convert images to a data set zip in NVIDIA's format. Training does not need this step.

    Each key data.NAME of the config is the flag --NAME here.

    Args:
        source: The images: anything that data.path takes, such as a folder, a zip or tfds:NAME.
        dest: The zip to write.
        overwrite: Replace the zip if it exists.
        max_images: Write only this many: the first ones, with each class in its proportion.
        no_labels: The same as --labels false.
        width: With --height, NVIDIA's spelling of --resolution.
        height: With --width, NVIDIA's spelling of --resolution.
        transform: NVIDIA's spelling of --fit crop.
    """
    from stylegan.cli.sampling import check_positive

    if width is not None or height is not None:
        if width is None or height is None or data.get("resolution") is not None:
            raise InputError("Give the size either as --resolution, or as both --width and --height.")
        data["resolution"] = f"{width}x{height}"
    if no_labels:
        if data.get("labels") is not None:
            raise InputError("--no-labels and --labels were both given. Keep one.")
        data["labels"] = False
    check_positive(max_images=max_images)
    config = data_config(source, data, path_flag="source")
    if transform and config.fit != "crop":
        raise InputError(f"--transform {transform} means --fit crop, but --fit {config.fit} was given too. Keep one.")

    from stylegan.data.phrases import counted
    from stylegan.data.preparing import write_zip

    count = write_zip(config, Path(expand_home(dest)), overwrite=overwrite, max_images=max_images)
    print(f"Wrote {counted(count, 'image')} to {dest}")
