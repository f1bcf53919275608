"""What wandb and TensorBoard have in common."""

import dataclasses
from typing import Any, Protocol

from stylegan.tracking.history import Row


@dataclasses.dataclass(frozen=True)
class Start:
    """What a tracker is made from: the run, and the step from which it now goes on."""

    run_dir: str
    run_id: str
    step: int
    config: dict[str, Any]


class Tracker(Protocol):
    """Steps rise within a start. The next start may repeat some of them."""

    def scalars(self, step: int, values: Row) -> None: ...

    def preview(self, step: int, path: str) -> None: ...

    def close(self, exit_status: int) -> None:
        """The status is the trainer's, and 1 if it was killed."""
