"""A run: everything with a clock, a file or a signal in it. `trainer.py` tells the story.

This file imports nothing slow, so that a signal is answered from the very start.
"""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stylegan.config import Config
from stylegan.console import showing_notices
from stylegan.errors import InputError
from stylegan.training.callbacks import Callback
from stylegan.training.placeholders import with_own_folders
from stylegan.training.preemption import Preemption

if TYPE_CHECKING:
    from stylegan.gan.adversarial import AdversarialLoss
    from stylegan.inference.generator import TrainedGenerator


@dataclasses.dataclass(frozen=True)
class Result:
    """Where `train` left a run."""

    run_dir: Path
    step: int
    finished: bool  # False if a callback stopped it early.

    def generator(self) -> "TrainedGenerator":
        """The run's newest generator, as `stylegan.load` gives it."""
        from stylegan.inference.generator import load

        return load(self.run_dir)


def train(
    config: Config,
    *,
    data: Any = None,
    loss: "AdversarialLoss | None" = None,
    callbacks: Iterable[Callback] = (),
    go_back_to: int | None = None,
) -> Result:
    """Do what `stylegan train` does: start or resume the run in `config.run_dir`, and finish it.

    Args:
        config: From `load_config`.
        data: In place of `data.path`: an array of images, a pair (images, labels), or a `stylegan.data.Dataset`.
        loss: In place of `train.loss`: an object with the methods `generator(real, fake)` and
            `discriminator(real, fake)`, each from logits to losses.
        callbacks: Instances of `Callback`.
        go_back_to: Continue from the checkpoint of this earlier step, or with 0 start over. Later work is moved aside.

    Raises:
        Stopped: After a signal or `train.max_minutes`, once the state is saved.
        StyleGANError: With a message for the user.
    """
    if not isinstance(config, Config):
        raise InputError(f"train takes a Config, not a {type(config).__name__}. Make one with stylegan.load_config.")
    config = with_own_folders(config)
    run_dir = Path(config.run_dir).absolute()
    with Preemption() as preemption, showing_notices():
        from stylegan.training import trainer
        from stylegan.training.extensions import Extensions

        step, finished = trainer.train(config, preemption, Extensions.checked(data, loss, callbacks), go_back_to)
    return Result(run_dir, step, finished)
