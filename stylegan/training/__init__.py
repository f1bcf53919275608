"""Training. `loop.py` tells the story, and the other modules are its parts."""

from stylegan.config import Config
from stylegan.console import showing_notices
from stylegan.errors import InputError
from stylegan.training.stopping import Stopper


def train(config: Config, *, go_back_to: int | None = None) -> None:
    """Do what `stylegan train` does: start or resume the run in `config.run_dir`, and finish it.

    Args:
        config: From `load_config`.
        go_back_to: Continue from the checkpoint of this earlier step, or with 0 start over. Later work is moved aside.

    Raises:
        Stopped: After a signal or `train.max_minutes`, once the state is saved.
        StyleGANError: With a message for the user.
    """
    if not isinstance(config, Config):
        raise InputError(f"train takes a Config, not a {type(config).__name__}. Make one with stylegan.load_config.")
    with Stopper() as stopper, showing_notices():
        from stylegan.training.loop import run

        run(config, stopper, go_back_to)
