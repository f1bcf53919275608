"""Making a command safe to repeat, as a job scheduler does after a preemption.

A run remembers its last --go-back-to or --start-over command, so that repeating the command continues the run and does
not rewind it again. The run also remembers hyperparameters that it diverged with and that the user then changed, so
that an older command cannot bring them back.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from stylegan.config import Config, keys
from stylegan.errors import InputError
from stylegan.run_files import Identity
from stylegan.training.resolved_config import hyperparameters


def request_of(config: Config, go_back_to: int, custom_loss: str | None) -> str:
    """A digest that identifies a --go-back-to or --start-over command, so that a repeat of it can be recognised.

    It covers the step and every setting that affects the weights, but not paths or the run's length.
    """
    values = {key: value for key, value in _values(config).items() if value != keys.KEYS[key].default}
    origin = bool(config.init.source), bool(config.checkpoint.resume_from)
    text = json.dumps([values, origin, custom_loss], sort_keys=True)
    return f"{go_back_to}:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def check_no_diverged_values(identity: Identity, config: Config, steps: Callable[[], list[int]]) -> None:
    """Refuse hyperparameter values that the run once diverged with, and that the user has since replaced.

    `steps()` returns the steps of the run's checkpoints, for the error message.
    """
    if restored := _restored(identity, config):
        step = max(steps(), default=0)
        values = ", ".join(f"{key} {keys.shown(value)}" for key, value in restored.items())
        raise InputError(
            f"This command has {values}, with which the run in {config.run_dir} diverged. The run has since been "
            "given other values: run the command that has those, or put them in your config. To try these again on "
            f"purpose, pass {f'--go-back-to {step}' if step else '--start-over'}."
        )


def to_remember(
    identity: Identity, given: Config, config: Config, step: int | None, loss: str | None
) -> dict[str, Any]:
    """The `Identity` fields to update at this launch, so that an old command can be recognised if it is repeated.

    They hold the hyperparameters that the run diverged with, and the hashes of its --go-back-to and --start-over
    commands. `step` is the step that this launch rewinds to, or None.
    """
    now, diverged = _values(config), identity.diverged.values if identity.diverged else {}
    given_up = {key: value for key, value in (identity.diverged_values | diverged).items() if now.get(key) != value}
    if step is not None:
        # Both, since a command that reads the run's own config.yaml finds the resolved values there next time.
        current = list(dict.fromkeys(request_of(each, step, loss) for each in (given, config)))
    elif (current := identity.current_request) and request_of(config, _step_of(current[0]), loss) not in current:
        current = []  # The run has other values now, so that command would be a new request to go back.
    past = list(dict.fromkeys(identity.past_requests + current))
    return {"diverged": None, "diverged_values": given_up, "current_request": current, "past_requests": past}


def _restored(identity: Identity, config: Config) -> dict[str, Any]:
    now = _values(config)
    return {key: value for key, value in identity.diverged_values.items() if key in now and now[key] == value}


def _step_of(request: str) -> int:
    return int(request.partition(":")[0])


def _values(config: Config) -> dict[str, Any]:
    """The config's hyperparameters as JSON values, so that they can be compared with those stored in an `Identity`."""
    return hyperparameters(keys.flatten(config.model_dump(mode="json")))
