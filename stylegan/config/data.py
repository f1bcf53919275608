"""The `data` section of the config."""

from typing import Literal

from stylegan.config.section import Section


class DataConfig(Section):
    """The images to train on."""

    path: str
    """A folder, a zip, an .npz or .npy file, tfds:NAME, or fashion-mnist-2k."""
    resolution: int | str | None = None
    """Image size in pixels: 256, or width by height as in 64x32. By default it follows the images."""
    channels: Literal[1, 3, 4] | None = None
    """1 for grey, 3 for RGB, 4 for RGBA. By default it follows the images."""
    labels: bool | None = None
    """Whether to train a class-conditional model. By default, yes if the data has labels."""
    mirror: bool = False
    """Flip half of the images left to right."""
    fit: Literal["crop", "pad", "stretch"] = "crop"
    """How an image of another shape is fitted."""
