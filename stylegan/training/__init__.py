"""The trainer: the training loop, and everything that involves time, files or signals.

Start reading at `trainer.py`. This file imports nothing slow, so that signals are handled from the very start.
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
    """The result of `train`: the run's folder, the step that it reached, and whether it finished."""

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
            Repeating the call with the same values continues from where it got to.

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
        from stylegan.training.start import Request

        request = Request(config, go_back_to, Extensions.checked(data, loss, callbacks))
        step, finished = trainer.train(request, preemption)
    return Result(run_dir, step, finished)
