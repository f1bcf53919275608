"""The interface and the helpers that the wandb and TensorBoard trackers share."""

import dataclasses
from typing import Any, Protocol

from PIL import Image

from stylegan.tracking.history import Row

_MOST_PIXELS_A_SIDE = 1024
_PREVIEWS_A_DOUBLING = 8


@dataclasses.dataclass(frozen=True)
class Start:
    """The arguments of a tracker: which run this is, and the step at which training starts or resumes."""

    run_dir: str
    run_id: str
    step: int
    config: dict[str, Any]


class Tracker(Protocol):
    """A service that receives a run's metrics and previews. After a resume, it may get some steps a second time."""

    def scalars(self, step: int, values: Row) -> None: ...

    def preview(self, step: int, path: str) -> None: ...

    def close(self, exit_status: int) -> None:
        """End the tracker's run. `exit_status` is that of the trainer, or 1 if the trainer was killed."""


def is_sent(number: int) -> bool:
    """Whether trackers get the run's `number`th preview.

    A tracker cannot delete a picture, so fewer are sent as the run goes on: the first 16, then 8 each time that the
    run doubles in length.
    """
    stride = 1 << max((number // _PREVIEWS_A_DOUBLING).bit_length() - 1, 0)
    return number % stride == 0


def reduced_preview(path: str) -> Image.Image | None:
    """Load a preview, scaled down to at most 1024 px a side. None if the file has since been deleted."""
    try:
        with Image.open(path) as picture:
            picture.thumbnail((_MOST_PIXELS_A_SIDE, _MOST_PIXELS_A_SIDE))
            return picture.copy()
    except FileNotFoundError:
        return None
